package collector

import "fmt"

// usage is what one user takes of the service.
type usage struct {
	connections, runs, readers int
	entries                    int // in the kernel's maps
	bytes                      int // of rules in our memory
}

// quota keeps one user from crowding out the others. It holds for root's runs too, but for the number of callers.
var quota = usage{connections: 1100, runs: 1024, readers: 8, entries: 1 << 18, bytes: 128 << 20}

func (u usage) plus(sign int, more usage) usage {
	return usage{
		u.connections + sign*more.connections, u.runs + sign*more.runs, u.readers + sign*more.readers,
		u.entries + sign*more.entries, u.bytes + sign*more.bytes,
	}
}

// take adds to a user's usage, unless that would pass the quota. It needs c.mu, as left and give do.
func (c *Collector) take(uid int, more usage) error {
	left := c.left(uid).plus(-1, more)
	if more.connections > 0 && left.connections < 0 && uid != 0 || more.runs > 0 && left.runs < 0 ||
		more.readers > 0 && left.readers < 0 || more.bytes > 0 && left.bytes < 0 {
		return fmt.Errorf("user %d has as many runs (%d), readers (%d) or rules as one user may; end some", uid, quota.runs, quota.readers)
	}
	c.give(uid, usage{}.plus(-1, more))
	return nil
}

func (c *Collector) left(uid int) usage {
	if used := c.users[uid]; used != nil {
		return quota.plus(-1, *used)
	}
	return quota
}

func (c *Collector) give(uid int, back usage) {
	used := quota.plus(-1, c.left(uid)).plus(-1, back)
	if c.users[uid] = &used; used == (usage{}) {
		delete(c.users, uid)
	}
}
