package broker

import (
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"enforce/policy"
)

// ipcKind is one of the three kinds of System V object. They are shared by the
// whole machine, so a run may use only those that it made.
type ipcKind struct {
	name            string
	get, control    uintptr
	flagsArgument   int // of get
	commandArgument int // of control
}

var (
	sharedMemory = ipcKind{"shared memory", unix.SYS_SHMGET, unix.SYS_SHMCTL, 2, 1}
	semaphores   = ipcKind{"semaphores", unix.SYS_SEMGET, unix.SYS_SEMCTL, 2, 2}
	messageQueue = ipcKind{"message queue", unix.SYS_MSGGET, unix.SYS_MSGCTL, 1, 1}
)

type ipcObject struct {
	kind ipcKind
	id   int
}

type ipcObjects struct {
	mu sync.Mutex
	// present is false once the run has asked to remove the object. Memory can be attached even then.
	present map[ipcObject]bool
}

func (k ipcKind) open(c *call) error {
	get := func(flags uint64) (int, error) {
		args := c.args
		args[k.flagsArgument] = flags
		id, _, errno := unix.Syscall(k.get, uintptr(args[0]), uintptr(args[1]), uintptr(args[2]))
		return int(id), failure(errno)
	}
	c.ipc.mu.Lock()
	defer c.ipc.mu.Unlock()
	flags := c.args[k.flagsArgument]
	if c.int(0) == unix.IPC_PRIVATE || flags&unix.IPC_CREAT != 0 {
		id, err := get(flags | unix.IPC_EXCL)
		if err == nil {
			if c.ipc.present == nil {
				c.ipc.present = map[ipcObject]bool{}
			}
			c.value, c.ipc.present[ipcObject{k, id}] = id, true
		}
		if !errors.Is(err, unix.EEXIST) || flags&unix.IPC_EXCL != 0 {
			return err
		}
	}
	id, err := get(flags &^ unix.IPC_CREAT)
	if c.value = id; err == nil && !c.ipc.present[ipcObject{k, id}] {
		return k.refuse(c, id)
	}
	return err
}

func (k ipcKind) use(c *call) error {
	object := ipcObject{k, c.int(0)}
	c.ipc.mu.Lock()
	_, own := c.ipc.present[object]
	if own && uintptr(c.number) == k.control && c.int(k.commandArgument) == unix.IPC_RMID {
		c.ipc.present[object] = false
	}
	c.ipc.mu.Unlock()
	if !own {
		return k.refuse(c, object.id)
	}
	return errProceed
}

func (k ipcKind) refuse(c *call, id int) error {
	return c.deny(policy.Syscall, fmt.Sprintf("System V %s %d", k.name, id),
		policy.Decision{Rule: "processes: shared with programs outside the run", Advice: "start the program that makes it inside the run"}, unix.EACCES)
}

func (o *ipcObjects) removeAll() {
	for object, present := range o.present {
		if present {
			// IPC_RMID is 0, so the same arguments serve each kind.
			_, _, _ = unix.Syscall(object.kind.control, uintptr(object.id), unix.IPC_RMID, unix.IPC_RMID)
		}
	}
}
