package clock

//go:generate go tool -modfile=../tools/msgp.mod msgp -unexported -io=false -tests=false
//msgp:tuple Stamp Boot Memory

// Stamp is a moment as it is stored. Times are in milliseconds.
type Stamp struct {
	Boot    uint64
	Up      int64
	Wall    int64 // the best known date at that moment
	Trusted bool
}

// Boot is the trusted date at which a boot began, in Unix milliseconds.
type Boot struct {
	ID    uint64
	Start int64
}

// Memory is what a clock knows from earlier runs.
type Memory struct {
	Last  int64 // the last trusted date, in Unix milliseconds
	Boots []Boot
}
