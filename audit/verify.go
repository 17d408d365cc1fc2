package audit

import "fmt"

// Chain describes an intact stretch of a log.
type Chain struct {
	Events int `json:"events"`
	// First is above 1 when the oldest rotated parts have been removed.
	First uint64 `json:"first"`
	Last  uint64 `json:"last"`
	// Sum is the last event's. Kept elsewhere, it shows later that the end was not cut off or rewritten.
	Sum string `json:"sum"`
}

// Verify checks a log and its rotated parts. If the chain breaks, the error is
// a [*Damage], and the Chain is what comes before it.
func Verify(path string) (Chain, error) {
	var chain Chain
	for record, err := range Read(path) {
		if err != nil {
			return chain, err
		}
		if problem := chain.problem(record); problem != "" {
			return chain, &Damage{record.File, record.Number, problem}
		}
		if chain.Events++; chain.Events == 1 {
			chain.First = record.Seq
		}
		chain.Last, chain.Sum = record.Seq, record.Sum
	}
	return chain, nil
}

func (c Chain) problem(next Record) string {
	switch {
	case !intact(next.Line, next.Sum):
		return "the event was edited"
	case c.Events == 0 && next.Op == Admin && next.Rule == rotationRule:
		return ""
	case next.Seq != c.Last+1:
		return fmt.Sprintf("event %d stands where event %d should; events are missing or out of order", next.Seq, c.Last+1)
	case next.Prev != c.Sum:
		return "the event before this one was replaced"
	}
	return ""
}
