package session

import (
	"slices"

	"github.com/edgegw/edgegw/internal/topic"
)

// The states of a route, by their stored numbers.
const (
	routeWanted byte = iota
	routeConfirmed
	routeLeaving
	// routeRetired is kept for the messages that the broker had queued under it.
	routeRetired
)

const keptRetired = 32

// wantedRoutes lists the subscriptions to make at the broker. A broker without
// Subscription Identifiers gets filters that do not overlap, or it would send
// copies that cannot be told apart.
func (s *Session) wantedRoutes() []route {
	filters := slices.Clone(s.cfg.Downlink)
	for _, sub := range s.subs {
		if sub.fromBroker() {
			filters = append(filters, sub.Filter)
		}
	}
	slices.Sort(filters)
	filters = slices.Compact(filters)
	serves := func(route, filter string) bool { return route == filter }
	if !s.conn.limits.ids {
		filters = topic.Cover(filters)
		serves = func(route, filter string) bool {
			return route == filter || !topic.Shared(route) && !topic.Shared(filter) && topic.Covers(route, filter)
		}
	}
	routes := make([]route, len(filters))
	for i, filter := range filters {
		r := route{Filter: filter}
		for _, sub := range s.subs {
			if sub.fromBroker() && serves(filter, sub.Filter) {
				r.QoS, r.NoRetained = max(r.QoS, sub.QoS.or(QoS2)), r.NoRetained || sub.AtMostOnce
				r.Cursors = append(r.Cursors, sub.cursor.id)
			}
		}
		if slices.ContainsFunc(s.cfg.Downlink, func(f string) bool { return serves(filter, f) }) {
			r.QoS, r.Downlink = 2, true
		}
		slices.Sort(r.Cursors)
		routes[i] = r
	}
	return routes
}

func (r *route) same(o route) bool {
	return r.Filter == o.Filter && r.QoS == o.QoS && r.NoRetained == o.NoRetained &&
		r.Downlink == o.Downlink && slices.Equal(r.Cursors, o.Cursors)
}

// planRoutes brings the routes in line with the config. A route whose cursors
// change gets a new ID, so what the broker queued earlier reaches no new cursor.
func (s *Session) planRoutes() {
	wanted := s.wantedRoutes()
	for i := range s.routes.Routes {
		r := &s.routes.Routes[i]
		j := slices.IndexFunc(wanted, func(w route) bool { return w.Filter == r.Filter })
		switch {
		case r.State == routeRetired:
		case j < 0:
			r.State = routeLeaving
		case r.State != routeLeaving && r.same(wanted[j]):
			wanted = slices.Delete(wanted, j, j+1)
		default:
			r.State = routeRetired // the new SUBSCRIBE replaces it
		}
	}
	for _, r := range wanted {
		s.routes.Last++
		r.ID = s.routes.Last
		s.routes.Routes = append(s.routes.Routes, r)
	}
	retired := 0
	for i, r := range slices.Backward(s.routes.Routes) {
		if r.State == routeRetired {
			if retired++; retired > keptRetired {
				s.routes.Routes = slices.Delete(s.routes.Routes, i, i+1)
			}
		}
	}
	s.conn.askAgain = 0
	s.saveRoutes()
}

func (s *Session) saveRoutes() { s.put(tableMeta, keyRoutes, &s.routes) }

func (s *Session) routeByID(id uint32) *route {
	if i := slices.IndexFunc(s.routes.Routes, func(r route) bool { return r.ID == id }); i >= 0 {
		return &s.routes.Routes[i]
	}
	return nil
}

func (s *Session) unconfirmRoutes() {
	for i := range s.routes.Routes {
		if r := &s.routes.Routes[i]; r.State == routeConfirmed {
			r.State = routeWanted
		}
	}
}

// forgetRoutes starts afresh, with the shortest identifiers.
func (s *Session) forgetRoutes() { s.routes = routeTable{} }

// downlink says what a message from the broker is to the local port.
type downlink int

const (
	notDownlink downlink = iota
	// otherCopy came under a filter that overlaps an earlier one.
	otherCopy
	forPort
)

// routed returns the subscriptions that a message from the broker is for: by its
// Subscription Identifiers, or by topic if it has none that are known.
func (s *Session) routed(name string, ids []uint32) (targets []target, d downlink) {
	var routes []*route
	for _, id := range ids {
		if r := s.routeByID(id); r != nil {
			routes = append(routes, r)
		}
	}
	targets = s.matching(name, false)
	first := slices.IndexFunc(s.cfg.Downlink, func(f string) bool { return topic.Match(f, name) })
	if len(routes) == 0 {
		if first >= 0 {
			d = forPort
		}
		return targets, d
	}
	for _, r := range routes {
		if r.Downlink && first >= 0 {
			d = max(d, otherCopy)
			if r.Filter == s.cfg.Downlink[first] || !slices.Contains(s.cfg.Downlink, r.Filter) {
				d = forPort
			}
		}
	}
	return slices.DeleteFunc(targets, func(t target) bool {
		return !slices.ContainsFunc(routes, func(r *route) bool { return slices.Contains(r.Cursors, t.cursor.id) })
	}), d
}
