package host

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"
)

// Account is a user of this machine.
type Account struct {
	// Name is the user id in digits if the system has no name for it.
	Name, Home string
	UID, GID   int
	Groups     []int
	// Switched says that it is not the caller's.
	Switched bool
}

// LookupAccount takes a name or a user id. Its UID is -1 for a name that is unknown.
func LookupAccount(who string) Account {
	account, find := Account{Name: who, UID: -1}, user.Lookup
	if id, ok := parseID(who); ok {
		account.UID, account.GID, find = id, id, user.LookupId
	}
	if found, err := find(who); err == nil {
		account.Name, account.Home = found.Username, found.HomeDir
		account.UID, _ = parseID(found.Uid)
		account.GID, _ = parseID(found.Gid)
	}
	return account
}

func parseID(digits string) (int, bool) {
	id, err := strconv.ParseUint(digits, 10, 32)
	return int(id), err == nil && id != 1<<32-1 // which the kernel reads as "leave unchanged"
}

// chooseAccount reads USER or USER:GROUP.
func chooseAccount(caller Account, wanted string) (Account, error) {
	if wanted == "" {
		return caller, nil
	}
	who, group, _ := strings.Cut(wanted, ":")
	account := LookupAccount(who)
	if account.UID < 0 {
		return Account{}, fmt.Errorf("there is no user %q; give --user a name from /etc/passwd, or a number", who)
	}
	if account.UID == caller.UID && group == "" {
		return caller, nil
	}
	if os.Geteuid() != 0 {
		return Account{}, errors.New("only root can run a command as another user; leave out --user, or use sudo")
	}
	account.Switched = true
	if group == "" {
		ids, _ := (&user.User{Username: account.Name, Gid: strconv.Itoa(account.GID)}).GroupIds() // unknown: none
		for _, id := range ids {
			if gid, ok := parseID(id); ok {
				account.Groups = append(account.Groups, gid)
			}
		}
		return account, nil
	}
	if found, err := user.LookupGroup(group); err == nil {
		group = found.Gid
	}
	var known bool
	if account.GID, known = parseID(group); !known {
		return Account{}, fmt.Errorf("there is no group %q; give --user a name from /etc/group, or a number", group)
	}
	return account, nil
}
