package bootstrap

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// useKeyFile gives a job whose id anyone can read a secret that only its user can, unless it has one.
func (j *Job) useKeyFile(env Env) (err error) {
	if j.Secret != "" || j.Size == 1 {
		return nil
	}
	home, err := env.require("HOME")
	if err == nil {
		j.Secret, err = readKeyFile(filepath.Join(home, ".mpiwire", "key"))
	}
	if err != nil {
		return fmt.Errorf("rank %d has no key: %w; set MPIWIRE_SECRET instead", j.Rank, err)
	}
	return nil
}

func readKeyFile(path string) (string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = makeKeyFile(path)
	} else if err == nil && info.Mode().Perm()&0o077 != 0 {
		err = fmt.Errorf("others can read %s (chmod 600 it)", path)
	}
	if err != nil {
		return "", err
	}
	content, err := os.ReadFile(path)
	key := strings.TrimSpace(string(content))
	if err == nil && key == "" {
		err = fmt.Errorf("%s is empty (remove it)", path)
	}
	return key, err
}

// makeKeyFile links a finished file into place, so that of many ranks one wins and none reads half.
func makeKeyFile(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := path + "." + rand.Text()
	if err := os.WriteFile(draft, []byte(rand.Text()+rand.Text()+"\n"), 0o600); err != nil {
		return err
	}
	err := os.Link(draft, path)
	if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	return errors.Join(err, os.Remove(draft))
}
