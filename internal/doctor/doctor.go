// Package doctor proves what this machine can enforce, by trying it.
package doctor

// Report is the outcome of every check.
type Report struct {
	// OK says that every guarantee holds.
	OK          bool    `json:"ok"`
	Guard       string  `json:"guard"`
	Kernel      string  `json:"kernel"`
	LandlockABI int     `json:"landlock_abi"`
	Checks      []Check `json:"checks"`
}

// Check is one guarantee.
type Check struct {
	Name string `json:"name"`
	Held bool   `json:"held"`
	// Optional says that this is speed or comfort, and that every guarantee holds without it.
	Optional bool `json:"optional,omitempty"`
	// By is what holds it.
	By string `json:"by"`
	// Evidence is what was seen.
	Evidence string `json:"evidence"`
	// Fix says how to get the guarantee, or a stronger form of it.
	Fix string `json:"fix,omitempty"`
}
