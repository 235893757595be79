package modem

import (
	"encoding/json"

	"github.com/edgegw/edgegw/modem/internal/ladder"
)

// marks is what the driver keeps in its State.
type marks struct {
	PINs []pinAttempt `json:"pin_attempts,omitempty"`
	// Lost says that earlier marks could not be read, so that PINs may be incomplete.
	Lost   bool          `json:"lost,omitempty"`
	Ladder ladder.Ladder `json:"ladder"`
}

func (d *driver) loadMarks() {
	if d.cfg.State == nil {
		return
	}
	data, err := d.cfg.State.Load()
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, &d.marks)
	}
	if err != nil {
		d.log.Error("cannot read the modem's saved state; recovery counts start again", "error", err)
		d.marks = marks{Lost: true}
	}
}

func (d *driver) saveMarks() error {
	if d.cfg.State == nil {
		return nil
	}
	data, err := json.Marshal(d.marks)
	if err != nil {
		return err
	}
	return d.cfg.State.Save(data)
}

// keepMarks saves where a full disk is no reason to stop.
func (d *driver) keepMarks() {
	if err := d.saveMarks(); err != nil {
		d.log.Warn("cannot save the modem's state", "error", err)
	}
}
