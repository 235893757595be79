package modem

import (
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/edgegw/edgegw/modem/internal/at"
)

// Each of these matches one command of a line, without its AT, in upper case and without spaces.
var (
	// After leavesCommandMode, the module would take the driver's commands for data.
	leavesCommandMode = regexp.MustCompile(`^(D|O\d?$|\+(CMUX|CGDATA|CMGS|CMGW|CMGC|QFUPL|QSSLSEND|QISWTMD|CFSWFILE|CASWITCH|UDWNFILE|USODL)\b)`)
	// touchesSocketData would put a gap or foreign bytes into a connection. A length of 0 is only a query.
	touchesSocketData = regexp.MustCompile(`^\+(QISEND=\d+$|QISENDEX=|(QISEND|QIRD|CASEND|CARECV|USOWR|USORD)=\d+,0*[1-9]|QIRD=\d+$)`)
	changesReplies    = regexp.MustCompile(`^(E\d)?(V0?$|Q1|S[34]=)`)
	waitsOnRadio      = regexp.MustCompile(`^\+(COPS|CFUN|CGATT|CGACT|QIACT|QIDEACT|QBAND|UDNSRN|USOCO|CAOPEN)=`)
)

// userCommand checks a command from the config or the command line, and gives it the time that it may need.
func userCommand(text string) (at.Command, error) {
	text = strings.TrimSpace(text)
	body, ok := strings.CutPrefix(strings.ToUpper(text), "AT")
	switch {
	case !ok:
		return at.Command{}, errors.New("a command must start with AT")
	case len(text) > 1024:
		return at.Command{}, errors.New("the command is longer than 1024 characters")
	case strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }):
		return at.Command{}, errors.New("a command must be one line of printable ASCII")
	}
	cmd := at.Command{Text: "AT" + text[len("AT"):], Bare: true, Timeout: 15 * time.Second}
	for part := range strings.SplitSeq(strings.ReplaceAll(body, " ", ""), ";") {
		switch {
		case waitsOnRadio.MatchString(part):
			cmd.Timeout = radioTimeout
		case strings.HasSuffix(part, "?"):
		case leavesCommandMode.MatchString(part):
			return at.Command{}, errors.New("the command would take the module out of command mode")
		case touchesSocketData.MatchString(part):
			return at.Command{}, errors.New("the command would send or take data on a socket, which only the driver may do")
		case changesReplies.MatchString(part):
			return at.Command{}, errors.New("the command would change the form of the module's replies")
		}
	}
	return cmd, nil
}

// isQuery reports whether a command only reads.
func isQuery(text string) bool { return strings.HasSuffix(text, "?") && !strings.Contains(text, ";") }

// initSets reports whether the user's own commands take care of the setting name.
func (c Config) initSets(name string) bool {
	return strings.Contains(strings.ToUpper(strings.Join(c.Init, " ")), strings.ToUpper(name))
}
