package broker

import "golang.org/x/sys/unix"

const nativeArch = unix.AUDIT_ARCH_AARCH64

// addLegacyCalls has nothing to add: this architecture has only the *at calls.
// openFlagsArguments says where each call that opens a file has its flags.
var openFlagsArguments = map[int]int{unix.SYS_OPENAT: 2}

func (t *table) addLegacyCalls() {}
