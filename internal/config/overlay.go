package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

const overlayName = "remote config"

// layOver reads YAML from a source that is trusted less than the local file.
func (l *loader) layOver(data []byte) error {
	if len(data) > MaxFileSize {
		return Faults{{position: position{File: overlayName}, Problem: fmt.Sprintf("is larger than %v", Size(MaxFileSize))}}
	}
	local := map[string][]string{}
	l.eachLocalOnly(func(_, identity string, v reflect.Value) { local[identity] = words(v) })

	l.overlay = true
	if err := l.document(overlayName, data); err != nil {
		return err
	}
	l.eachLocalOnly(func(key, identity string, v reflect.Value) {
		kept := local[identity]
		if given := words(v); given != nil && !slices.Equal(given, kept) {
			l.fault(key, "only the local file may add or change a path or a command; leave the key out to keep its value")
		}
		// The file's value is put back even after a fault, so that the checks
		// which follow open nothing that the overlay named.
		if v.Kind() == reflect.Slice {
			v.Set(reflect.ValueOf(Command(kept)))
		} else {
			v.SetString(strings.Join(kept, ""))
		}
	})
	return nil
}

// eachLocalOnly visits the paths and commands. An identity is a key with list
// items named rather than numbered, since an overlay may reorder them.
func (l *loader) eachLocalOnly(visit func(key, identity string, v reflect.Value)) {
	var name string
	walk(reflect.ValueOf(l.cfg).Elem(), "", func(key string, f field, v reflect.Value) {
		if f.key == "name" { // the first key of its item
			name = v.String()
		}
		if f.Type != reflect.TypeFor[Path]() && f.Type != reflect.TypeFor[Command]() {
			return
		}
		identity := key
		if list, _, ok := strings.Cut(key, "["); ok {
			identity = list + "." + f.key + "." + name
		}
		visit(key, identity, v)
	})
}

// words returns a Path or a Command as a list, nil if it is empty.
func words(v reflect.Value) []string {
	if v.Len() == 0 {
		return nil
	}
	if command, ok := v.Interface().(Command); ok {
		return command
	}
	return []string{v.String()}
}
