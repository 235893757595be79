package session

import (
	"cmp"
	"errors"
)

// reply publishes m for a handler. With no topic it answers the requests.
func (s *Session) reply(sub *subscription, requests []record, m Message) {
	if len(requests) == 0 {
		return
	}
	if m.Topic != "" {
		m.Topic = s.cfg.Expand(m.Topic)
		s.answer(&requests[0], m, false)
		return
	}
	sentToReplyTopic := false
	for i := range requests {
		r := &requests[i]
		// Requests that carry nothing to tell their answers apart share one.
		anonymous := r.ResponseTopic == "" && len(r.Correlation) == 0
		if m.ID != "" && m.ID != formatID(r.ID) || anonymous && sentToReplyTopic {
			continue
		}
		sentToReplyTopic = sentToReplyTopic || anonymous
		s.respond(r, sub.ReplyTopic, m)
	}
}

// respond sends m where request asked to be answered, if anywhere.
func (s *Session) respond(request *record, replyTopic string, m Message) {
	if m.Topic = cmp.Or(request.ResponseTopic, replyTopic); m.Topic != "" {
		m.CorrelationData = request.Correlation
		s.answer(request, m, request.Local && request.ResponseTopic != "")
	}
}

// answer stores a reply. An ack always commits, so a reply that is refused becomes a
// dead letter. One to the broker's request waits for no batch or window.
func (s *Session) answer(request *record, m Message, local bool) {
	m.QoS = cmp.Or(m.QoS, qosOf(request.QoS))
	d, err := s.draft(&m, true)
	if err == nil {
		d.prompt, d.up = !request.Local, d.up && !local
		if !s.roomReply(s.cost(&d)) {
			err = ErrFull
		}
	}
	if err != nil {
		r := recordOf(&m, QoS1)
		r.ID, r.Stamp, r.Reply = s.nextSeq(), s.clock.Stamp(), true
		final := !errors.Is(err, ErrFull) || !d.up
		s.bury(deadRecord{Message: r, Lane: byte(tableUrgent), Final: final, Reason: "a reply was refused: " + err.Error()})
		return
	}
	s.accept(&d)
}
