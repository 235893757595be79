package uplink

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/edgegw/edgegw/internal/atomicfile"
)

// ownClientID returns the ID kept in dir, making one the first time. It is a file of
// its own so that no damage to the store can change who the box is.
func ownClientID(dir string) (string, error) {
	path := filepath.Join(dir, "client_id")
	data, err := os.ReadFile(path)
	if id := strings.TrimSpace(string(data)); id != "" && checkText(id) == nil {
		return id, nil
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	// Every broker must accept up to 23 letters and digits (MQTT 5, 3.1.3.1).
	id := "gw" + strings.ToLower(rand.Text()[:14])
	return id, atomicfile.Write(path, []byte(id+"\n"))
}
