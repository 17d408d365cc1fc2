package policy

import (
	"encoding"
	"fmt"
	"reflect"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// rereader gives each value of a decoded document to its type's UnmarshalText.
// The decoder skips that method where the Go kind fits, so that cpu = 2 would be two nanoseconds.
type rereader struct {
	parser unstable.Parser
	seen   map[string]bool
}

// place is a field of a Policy. It has no value inside a map or a list of tables.
type place struct {
	key   string
	value reflect.Value
}

// reread returns the first problem and its line.
func reread(document []byte, p *Policy) (line int, err error) {
	r := rereader{seen: map[string]bool{}}
	r.parser.Reset(document)
	root := place{value: reflect.ValueOf(p).Elem()}
	for table := root; err == nil && r.parser.NextExpression(); {
		if expression := r.parser.Expression(); expression.Kind == unstable.KeyValue {
			line, err = r.pair(table, expression)
		} else {
			table = root.at(expression.Key())
		}
	}
	return line, err
}

func (p place) at(key unstable.Iterator) place {
	for key.Next() {
		name, table := strings.ToLower(string(key.Node().Data)), p.value
		p = place{key: strings.TrimPrefix(p.key+"."+name, ".")}
		if table.Kind() != reflect.Struct {
			continue
		}
		for field, value := range table.Fields() {
			if keyOf(field) == name {
				p.value = value
			}
		}
	}
	return p
}

func (r *rereader) pair(table place, pair *unstable.Node) (line int, err error) {
	field := table.at(pair.Key())
	// The decoder ignores letter case, and would let "Deny" replace "deny".
	if field.value.IsValid() && r.seen[field.key] {
		key := pair.Key()
		key.Next()
		return r.line(key.Node()), fmt.Errorf("%s is set twice; merge the two", field.key)
	}
	r.seen[field.key] = true
	return r.value(field, pair.Value())
}

func (r *rereader) value(field place, node *unstable.Node) (line int, err error) {
	if !field.value.IsValid() {
		return 0, nil
	}
	for i, children := 0, node.Children(); err == nil && children.Next(); i++ {
		if node.Kind == unstable.InlineTable {
			line, err = r.pair(field, children.Node())
		} else if field.value.Kind() == reflect.Slice && field.value.Type().Elem().Kind() == reflect.String {
			line, err = r.value(place{field.key, field.value.Index(i)}, children.Node())
		}
	}
	typed, ok := reflect.TypeAssert[encoding.TextUnmarshaler](field.value.Addr())
	switch {
	case !ok:
		return line, err
	case field.value.Kind() == reflect.String && node.Kind != unstable.String:
		return r.line(node), fmt.Errorf("%s takes text; put quotes around %s", field.key, node.Data)
	}
	if err = typed.UnmarshalText(node.Data); err != nil {
		return r.line(node), fmt.Errorf("%s: %w", field.key, err)
	}
	return 0, nil
}

func (r *rereader) line(node *unstable.Node) int { return r.parser.Shape(node.Raw).Start.Line }

func keyOf(field reflect.StructField) string {
	name, _, _ := strings.Cut(field.Tag.Get("toml"), ",")
	return name
}
