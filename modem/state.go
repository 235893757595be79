package modem

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// State is a few hundred bytes of durable storage, written when a PIN is
// entered and when recovery acts on the radio, never in normal running.
type State interface {
	// Load returns what was last saved, or nothing and no error before the first Save.
	Load() ([]byte, error)
	// Save replaces the contents. When it returns nil they survive a power cut.
	Save([]byte) error
}

// StateFile returns a State kept in the file at path, which is made with mode
// 0600 at the first Save. A power cut leaves the old contents or the new.
func StateFile(path string) State { return stateFile(path) }

type stateFile string

func (p stateFile) Load() ([]byte, error) {
	data, err := os.ReadFile(string(p))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

func (p stateFile) Save(data []byte) error {
	path := string(p)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
