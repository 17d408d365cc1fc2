package broker

import "golang.org/x/sys/unix"

// Duty says which calls reach the broker. The rest are left to somebody who also records a refusal.
type Duty uint8

// The duties.
const (
	// Alone is every call.
	Alone Duty = iota
	// ExceptTreeReads leaves to Landlock the plain reads that start at a granted folder, as in a walk
	// through a tree. Other reads may be of a file that no grant covers, and only the broker could open it.
	ExceptTreeReads
	// ExceptSignals leaves signals to the hooks.
	ExceptSignals
	// Changes also leaves them reading, executing, connecting and sending.
	Changes
	// NoFiles also leaves them changing files.
	NoFiles

	duties
)

// changingFlags are those with which an open can change something.
const changingFlags = unix.O_ACCMODE | unix.O_CREAT | unix.O_TRUNC | temporaryFile

// cut returns the table with only the calls of the duty left to the broker.
func (t *table) cut(duty Duty) *table {
	if duty == Alone {
		return t
	}
	t = new(*t)
	first := func(number int, cases ...filterCase) {
		t[number].cases = append(cases, t[number].cases...)
	}
	if duty == ExceptTreeReads {
		t.leaveTreeReads()
	}
	if duty >= ExceptSignals {
		t.set(handling{}, unix.SYS_KILL, unix.SYS_TKILL, unix.SYS_TGKILL, unix.SYS_RT_SIGQUEUEINFO, unix.SYS_RT_TGSIGQUEUEINFO, unix.SYS_PIDFD_SEND_SIGNAL)
	}
	if duty >= Changes {
		for number, flags := range openFlagsArguments {
			first(number, when(allow, masked(flags, changingFlags, 0)))
		}
		t.set(handling{}, unix.SYS_EXECVE, unix.SYS_EXECVEAT, unix.SYS_SENDMSG)
		t[unix.SYS_CONNECT], t[unix.SYS_SENDTO] = redirected(1, (*call).connect), redirected(4, (*call).sendto)
		// The kernel shows a hook only the first of several messages for one address.
		first(unix.SYS_SENDMMSG, when(allow, masked(2, ^uint32(1), 0)))
	}
	if duty == NoFiles {
		var files table
		files.addPathCalls()
		for number := range files {
			if files[number].handle != nil {
				t[number] = handling{}
			}
		}
		t[unix.SYS_RT_SIGACTION] = handling{}
	}
	return t
}
