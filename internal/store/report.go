package store

import (
	"encoding/json"
	"iter"
)

// Salvage says what became of a damaged file. It stays in the store until ClearSalvage commits.
type Salvage struct {
	Cause   string        // the first damage found
	KeptAs  string        // path of the damaged file
	Lost    map[Table]int // records missing from each table; the strays may include copies of some
	Unknown bool          // more may be missing, or finished records may be back, and nothing says how many
}

// Exact reports whether the tables are proven to be just as the last commit left them. There are no strays then.
func (s Salvage) Exact() bool { return len(s.Lost) == 0 && !s.Unknown }

// A Stray is a sound record that salvage found outside the live tree. Freed pages keep their contents,
// so it may have been changed or deleted since.
type Stray struct {
	Table     Table
	Key, Body []byte
}

var salvageKey = []byte("salvage")

// Salvage returns the result of the salvages since the last ClearSalvage, if there were any.
func (tx *Tx) Salvage() (s Salvage, ok bool) {
	body := tx.get(salvageTable, salvageKey)
	if body == nil {
		return s, false
	}
	return parseSalvage(body), true
}

func parseSalvage(body []byte) (s Salvage) {
	if json.Unmarshal(body, &s) != nil {
		return Salvage{Cause: "the report of a salvage is unreadable", Unknown: true}
	}
	return s
}

func (tx *Tx) setSalvage(s Salvage) {
	body, err := json.Marshal(s)
	tx.fail(err)
	tx.set(salvageTable, salvageKey, body)
}

// Strays yields the newest version of each stray, by table and then by key, leaving out keys that are live.
// The loop's body may change any table.
func (tx *Tx) Strays() iter.Seq[Stray] {
	return func(yield func(Stray) bool) {
		for t := Table(1); t < salvageTable; t++ {
			for key, body := range tx.scan(salvageTable+t, nil) {
				if tx.get(t, key) == nil && !yield(Stray{t, key, body}) {
					return
				}
			}
		}
	}
}

// ClearSalvage removes the report and the strays.
func (tx *Tx) ClearSalvage() {
	for t := salvageTable; t < tableCount; t++ {
		tx.drop(t)
	}
}
