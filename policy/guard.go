package policy

// Refusals that rest on what a guard sees, and not on a rule.
var (
	// MisplacedKernelFile is for a second mount of /proc or /sys, which the rules would take for ordinary files.
	MisplacedKernelFile = deny("system: a kernel file system outside /proc and /sys", "do this step outside the run")
	// SetUserID is for a mode that would make others root.
	SetUserID = deny("system: root's run makes no set-user-ID or set-group-ID program", "start the run with --user")
	// SourceRouting is for sending a packet by way of other addresses.
	SourceRouting = deny("network: packets go only to their address", "do without it")
	// InterfaceChoice is for sending through, or listening on, a chosen interface.
	InterfaceChoice = deny("network: no choice of interface or multicast group", "open the whole network with --net '*'")
)
