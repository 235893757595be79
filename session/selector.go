package session

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
)

// field returns the value that selector names: "correlation_data", "property:NAME"
// or "json:FIELD", where FIELD may be a dotted path.
func (r *record) field(selector string) (value []byte, ok bool) {
	switch kind, name, _ := strings.Cut(selector, ":"); kind {
	case "correlation_data":
		value = r.Correlation
	case "property":
		if i := slices.IndexFunc(r.Properties, func(p property) bool { return p.Name == name }); i >= 0 {
			value = []byte(r.Properties[i].Value)
		}
	case "json":
		value = jsonField(bytes.TrimPrefix(r.Payload, []byte("\ufeff")), name)
	}
	return value, len(value) > 0
}

// jsonField returns a string's text, or any other value as it is written.
func jsonField(document []byte, path string) []byte {
	var object map[string]json.RawMessage
	if json.Unmarshal(document, &object) != nil {
		return nil
	}
	value, ok := object[path]
	if first, rest, nested := strings.Cut(path, "."); !ok && nested {
		return jsonField(object[first], rest)
	}
	var text string
	if json.Unmarshal(value, &text) == nil {
		return []byte(text)
	}
	return value
}
