package sandbox

import (
	"os"

	"enforce/internal/host"
	"enforce/policy"
)

// LoadPolicy merges the machine's policy, the user's and the given files, in
// that order. It also returns the files that it found.
func LoadPolicy(files ...string) (merged policy.Policy, found []string, err error) {
	places, err := host.FindPlaces(host.ParseEnvironment(os.Environ()))
	if err != nil {
		return merged, nil, err
	}
	standard := []string{host.SystemPolicy, places.UserPolicy()}
	for i, name := range append(standard, files...) {
		next, err := host.ReadPolicy(name)
		if i < len(standard) && host.IsAbsent(name, err) {
			continue
		}
		if err != nil {
			return policy.Policy{}, nil, err
		}
		merged, found = merged.Merge(next), append(found, name)
	}
	return merged, found, nil
}

// DefaultAuditLog is the log that a run writes unless its Spec names another.
func DefaultAuditLog() (string, error) {
	places, err := host.FindPlaces(host.ParseEnvironment(os.Environ()))
	return places.AuditLog(), err
}
