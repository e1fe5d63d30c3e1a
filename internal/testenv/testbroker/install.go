package testbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
)

var errNoInstall = errors.New("no RabbitMQ to run")

// install is a copy of RabbitMQ on this machine.
type install struct {
	scripts string // holds rabbitmq-server and rabbitmqctl
	erlang  string // holds erl and epmd
}

// findInstall prefers the one on PATH unless a version is asked for.
func findInstall(ctx context.Context, version string) (install, error) {
	if runtime.GOOS == "windows" {
		return install{}, fmt.Errorf("%w: local nodes need a Unix system, such as WSL", errNoInstall)
	}
	if version = cmp.Or(version, os.Getenv("RELBUS_TEST_VERSION")); version == "" {
		if found, ok := installOnPath(); ok {
			return found, nil
		}
		version = defaultVersion
	}
	root := os.Getenv("RELBUS_TEST_INSTALLS")
	if root == "" {
		cache, err := os.UserCacheDir()
		if err != nil {
			return install{}, fmt.Errorf("%w: %w", errNoInstall, err)
		}
		root = filepath.Join(cache, "relbus")
	}
	return condaInstall(ctx, root, version)
}

func installOnPath() (install, bool) {
	server, err := exec.LookPath("rabbitmq-server")
	if err != nil {
		return install{}, false
	}
	epmd, err := exec.LookPath("epmd")
	if err != nil {
		return install{}, false
	}
	found := install{scripts: filepath.Dir(server), erlang: filepath.Dir(epmd)}
	// Debian and conda put wrappers on PATH that change the user or its home.
	for _, unwrapped := range []string{"../lib/rabbitmq/bin", "../lib/rabbitmq/sbin"} {
		if dir := filepath.Join(found.scripts, unwrapped); exists(filepath.Join(dir, "rabbitmq-server")) {
			return install{scripts: dir, erlang: found.erlang}, true
		}
	}
	return found, true
}

func condaInstall(ctx context.Context, root, version string) (install, error) {
	prefix := filepath.Join(root, "rabbitmq-"+version)
	found := install{scripts: filepath.Join(prefix, "lib", "rabbitmq", "sbin"), erlang: filepath.Join(prefix, "bin")}
	if err := os.MkdirAll(root, 0o750); err != nil {
		return install{}, err
	}
	unlock, err := lockFile(prefix + ".lock")
	if err != nil {
		return install{}, err
	}
	defer unlock()

	// The history is written last, so an interrupted install has none.
	history, err := os.Stat(filepath.Join(prefix, "conda-meta", "history"))
	if err == nil && history.Size() > 0 && exists(filepath.Join(found.scripts, "rabbitmq-server")) {
		return found, nil
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return install{}, fmt.Errorf("%w: put micromamba on PATH to have %s installed, or rabbitmq-server to use any version",
			errNoInstall, version)
	}
	fmt.Printf("testbroker: installing RabbitMQ %s from conda-forge into %s\n", version, prefix)
	output, err := exec.CommandContext(ctx, "micromamba", "create", "--yes", "--quiet", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", "rabbitmq-server="+version).CombinedOutput()
	if err != nil {
		return install{}, fmt.Errorf("install RabbitMQ %s: %w\n%s", version, err, output)
	}
	return found, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
