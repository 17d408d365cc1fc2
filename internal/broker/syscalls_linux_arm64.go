package broker

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_AARCH64

// legacyCalls is empty: this architecture has only the *at calls.
func legacyCalls() map[int32]handling { return nil }
