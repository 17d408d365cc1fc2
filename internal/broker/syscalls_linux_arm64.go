package broker

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_AARCH64

// addLegacyCalls has nothing to add: this architecture has only the *at calls.
func (t *table) addLegacyCalls() {}
