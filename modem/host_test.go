package modem

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCommandsGetNoneOfTheGatewaysEnvironment(t *testing.T) {
	t.Setenv("SIM_PIN", "1234")
	t.Setenv("NOTIFY_SOCKET", "@notify")
	file := filepath.Join(t.TempDir(), "env")
	want(t, runProgram(t.Context(), []string{"sh", "-c", `env > "$0"`, file}), nil)
	env, _ := os.ReadFile(file)
	if !strings.Contains(string(env), "PATH=") || containsAny(string(env), "SIM_PIN", "NOTIFY_SOCKET") {
		t.Errorf("the environment was:\n%s", env)
	}
}
