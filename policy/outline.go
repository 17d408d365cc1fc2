package policy

// The methods here describe the read rules as whole folders, for guards that know nothing finer.

// Root is a path under which a rule grants reading.
type Root struct {
	Path string
	// Partial says that a glob picks from what lies beneath.
	Partial bool
	// Writable says that the run may make or replace the path.
	Writable bool
	// Temporary says that it is the run's $TMPDIR.
	Temporary bool
}

// ReadRoots lists the anchors of every rule that grants reading.
func (r *Rules) ReadRoots() []Root {
	var roots []Root
	for grant := range r.readable.all() {
		roots = append(roots, Root{grant.anchor, len(grant.glob) > 0, false, false})
	}
	for grant := range r.writable.all() {
		roots = append(roots, Root{grant.anchor, len(grant.glob) > 0, true, grant.anchor == r.host.Temp})
	}
	return roots
}

// Hides reports whether a rule closes p and everything beneath it.
func (r *Rules) Hides(p string) bool { return r.hidden.match(p) != nil }

// HidesBeneath reports whether a rule closes a fixed path somewhere under the folder.
func (r *Rules) HidesBeneath(folder string) bool { return r.hidden.beneath(folder) != nil }

// HidesByName reports whether something is closed by a glob, or in any letter
// case: no list of folders can express that.
func (r *Rules) HidesByName() bool {
	for hiding := range r.hidden.all() {
		if len(hiding.glob) > 0 {
			return true
		}
	}
	return r.host.IgnoreCase
}

// TakesNewEntries reports whether the run may add entries of its own choosing to the folder.
func (r *Rules) TakesNewEntries(folder string) bool {
	return r.writable.match(folder) != nil || r.sharedEntry(folder+"/new") == folder+"/new"
}
