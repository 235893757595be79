package main

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"syscall"
)

// becomeOwnerOf makes "sudo edgegw doctor" run as the service's user. It then
// meets the permissions that the service would, and leaves no file in data_dir
// that the service cannot read.
func (c *cli) becomeOwnerOf(dataDir string) error {
	var dir syscall.Stat_t
	if exists := syscall.Stat(dataDir, &dir) == nil; !exists || dir.Uid == 0 || os.Geteuid() != 0 {
		return nil
	}
	name, groups := strconv.FormatUint(uint64(dir.Uid), 10), []int{int(dir.Gid)}
	if u, err := user.LookupId(name); err == nil {
		name = u.Username
		ids, _ := u.GroupIds() // without them the doctor reports what is then refused
		for _, id := range ids {
			if n, err := strconv.Atoi(id); err == nil {
				groups = append(groups, n)
			}
		}
	}
	fmt.Fprintf(c.stderr, "running as the user %s, who owns %s\n", name, dataDir)
	err := syscall.Setgroups(groups)
	if err == nil {
		err = syscall.Setgid(int(dir.Gid))
	}
	if err == nil {
		err = syscall.Setuid(int(dir.Uid))
	}
	if err != nil {
		return fmt.Errorf("cannot become the user %s: %w; run the doctor as that user", name, err)
	}
	return nil
}
