package policy

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/pelletier/go-toml/v2"
)

// MaxFileSize is the largest policy file that Parse accepts.
const MaxFileSize = 16 << 20

// Parse reads one TOML policy. Errors start with name and the line.
func Parse(name string, data []byte) (Policy, error) {
	if len(data) > MaxFileSize {
		return Policy{}, fmt.Errorf("%s: a policy file may hold at most %s", name, Size(MaxFileSize))
	}
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	var p Policy
	err := toml.NewDecoder(bytes.NewReader(data)).DisallowUnknownFields().Decode(&p)
	if err == nil {
		if line, err := reread(data, &p); err != nil {
			return Policy{}, fmt.Errorf("%s:%d: %w", name, line, err)
		}
		return p, nil
	}
	located, ok := errors.AsType[*toml.DecodeError](err)
	if !ok {
		return Policy{}, fmt.Errorf("%s: %w", name, err)
	}
	line, _ := located.Position()
	key := strings.Join(located.Key(), ".")
	problem := strings.TrimPrefix(located.Error(), "toml: ")
	keys := schema(reflect.TypeFor[Policy](), "")
	known := slices.IndexFunc(keys, func(k schemaKey) bool { return strings.EqualFold(k.name, key) })
	_, unknown := errors.AsType[*toml.StrictMissingError](err)
	switch {
	case unknown:
		problem = fmt.Sprintf("unknown key %q; did you mean %q?", key, nearest(keys, key))
	case known >= 0 && strings.HasPrefix(problem, "cannot "):
		problem = fmt.Sprintf("%s takes %s", key, keys[known].shape)
	case known >= 0:
		problem = key + ": " + problem
	case bytes.IndexByte(data, 0) >= 0:
		problem = "this is not UTF-8 text; save the file as UTF-8"
	}
	return Policy{}, fmt.Errorf("%s:%d: %s", name, line, problem)
}

// TOML writes the policy as a file that Parse reads back.
func (p Policy) TOML() ([]byte, error) { return toml.Marshal(p) }

type schemaKey struct{ name, shape string }

func schema(table reflect.Type, prefix string) []schemaKey {
	var keys []schemaKey
	for field := range table.Fields() {
		key := schemaKey{prefix + keyOf(field), `one value in quotes, like "text"`}
		switch kind := field.Type.Kind(); {
		case kind == reflect.Struct:
			key.shape = "its keys under a [" + key.name + "] line"
			keys = append(keys, schema(field.Type, key.name+".")...)
		case kind == reflect.Slice && field.Type.Elem() == reflect.TypeFor[HTTPRule]():
			key.shape = "its keys under a [[" + key.name + "]] line"
			keys = append(keys, schema(field.Type.Elem(), key.name+".")...)
		case kind == reflect.Slice:
			key.shape = `a list, like ["one", "two"]`
		case kind == reflect.Map:
			key.shape = `a table of texts, like { NAME = "value" }`
		case kind == reflect.Pointer:
			key.shape = "true or false"
		}
		keys = append(keys, key)
	}
	return keys
}

// nearest weighs the last word most, so that a right key in the wrong table finds its own.
func nearest(keys []schemaKey, typed string) string {
	typed = strings.ToLower(typed[:min(len(typed), 200)])
	lastWord := func(key string) string { return key[strings.LastIndexByte(key, '.')+1:] }
	distance := func(k schemaKey) int {
		return 8*levenshtein.ComputeDistance(lastWord(k.name), lastWord(typed)) + levenshtein.ComputeDistance(k.name, typed)
	}
	return slices.MinFunc(keys, func(a, b schemaKey) int { return distance(a) - distance(b) }).name
}
