package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// lockDir makes dir if it is missing, opens it and takes its lock without waiting.
func lockDir(dir string) (*os.File, error) {
	if err := makeDir(filepath.Clean(dir)); err != nil {
		return nil, fmt.Errorf("make data_dir: %w", classify(err))
	}
	d, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, fmt.Errorf("data_dir: %w", err)
	}
	if err := unix.Flock(int(d.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		_ = d.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			return nil, fmt.Errorf("%w: another edgegw holds %s; stop it, or give this one its own data_dir", ErrLocked, dir)
		}
		return nil, fmt.Errorf("lock data_dir %s: %w", dir, err)
	}
	return d, nil
}

// makeDir is os.MkdirAll with a sync of each parent, or a power cut could take the directory and the commits in it.
func makeDir(dir string) error {
	if !missing(dir) {
		return nil
	}
	parent := filepath.Dir(dir)
	if parent != dir {
		if err := makeDir(parent); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	return syncPath(parent)
}

func checkFilesystem(dir *os.File) (warning string, err error) {
	var st unix.Statfs_t
	if err := unix.Fstatfs(int(dir.Fd()), &st); err != nil {
		return "", fmt.Errorf("data_dir %s: %w", dir.Name(), err)
	}
	return judgeFilesystem(dir.Name(), uint32(st.Type))
}

func judgeFilesystem(dir string, magic uint32) (warning string, err error) {
	const volatile = "data_dir %s is on %s, which is memory: a reboot loses every queued message and the session; move it to flash"
	switch magic {
	case unix.TMPFS_MAGIC:
		return fmt.Sprintf(volatile, dir, "tmpfs"), nil
	case unix.RAMFS_MAGIC:
		return fmt.Sprintf(volatile, dir, "ramfs"), nil
	case unix.JFFS2_SUPER_MAGIC:
		return "", fmt.Errorf("data_dir %s is on JFFS2, which lacks the shared memory maps that the store needs; use UBIFS, ext4 or F2FS", dir)
	}
	return "", nil
}
