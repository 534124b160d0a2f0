// Package node puts one rank together from bootstrap, the mesh, the roster and the engine,
// and takes it apart again. It touches nothing that belongs to the whole process.
package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"

	"github.com/mpiwire/mpiwire/bootstrap"
	"github.com/mpiwire/mpiwire/internal/handshake"
	"github.com/mpiwire/mpiwire/internal/member"
	"github.com/mpiwire/mpiwire/internal/mesh"
	"github.com/mpiwire/mpiwire/internal/progress"
	"github.com/mpiwire/mpiwire/internal/proto"
)

// Host is the process around a rank.
type Host struct {
	InProcess bool // the job's other ranks live in it too
	// Aborted is called once, when any rank aborts the job. If it returns, calls fail with an AbortError.
	Aborted func(rank, code int)
	// Exit ends the caller of Abort.
	Exit func(code int)
	// Finalized, if not nil, is called at the end of Finalize.
	Finalized func()
}

// AbortError is what calls return after an Abort that has not ended the process.
type AbortError struct{ Rank, Code int }

func (e *AbortError) Error() string {
	return fmt.Sprintf("rank %d aborted the job with code %d", e.Rank, e.Code)
}

// Node is a running rank.
type Node struct {
	Job       *bootstrap.Job
	Directory bootstrap.Directory
	Engine    *progress.Engine
	Mesh      *mesh.Mesh

	host    Host
	roster  *member.Roster
	closing sync.Once
}

// World is a rank's communicator of all ranks, as package device makes it.
type World interface{ Finalize() error }

// NewWorld is set by package device, so that devicetest can use it and programs do not see it.
var NewWorld func(*Node) World

// Start joins the job.
func Start(job *bootstrap.Job, host Host) (*Node, error) {
	n := &Node{Job: job, Mesh: mesh.New(job), host: host}
	if err := n.start(); err != nil {
		n.Mesh.Close()
		return nil, fmt.Errorf("rank %d: %w", job.Rank, err)
	}
	return n, nil
}

func (n *Node) start() error {
	job := n.Job
	if err := n.Mesh.ChooseInterfaces(); err != nil {
		return err
	}
	world, err := job.Exchange(n.Mesh.Listen)
	if err != nil {
		return err
	}
	n.Directory = world.Directory
	if n.Engine, err = progress.New(n.engineConfig()); err != nil {
		for _, conn := range world.Control {
			_ = conn.Close()
		}
		return err
	}
	n.roster = member.New(member.Config{
		Rank: job.Rank, Size: job.Size, Liveness: job.Liveness,
		Dial: n.dial, Died: n.Mesh.Died, Aborted: n.aborted, GaveUp: n.Engine.EndContext, Alone: n.Engine.Alone,
	})
	n.Mesh.Start(world, n.Engine, n.roster.Adopt)
	for rank, conn := range world.Control {
		n.roster.Adopt(rank, conn)
	}
	job.Log.Debug("joined the job")
	return nil
}

func (n *Node) engineConfig() progress.Config {
	job, directory := n.Job, n.Directory
	shared, rivals, warned := make([]bool, job.Size), 0, false
	for rank, contact := range directory {
		shared[rank] = directory.Shares(job.Rank, rank)
		if contact.Processors == directory[job.Rank].Processors {
			rivals++
		}
		if job.ShmStated && job.Shm.Has(rank) && !directory.CanShare(job.Rank, rank) && !warned {
			warned = true
			job.Warn(fmt.Sprintf("cannot share memory with rank %d on %s, though MPICH_SHM_LOW=%d and MPICH_SHM_HIGH=%d include it; using TCP",
				rank, contact.Hostname, job.Shm.Low, job.Shm.High))
		}
	}
	return progress.Config{
		Rank: job.Rank, Shared: shared, Dial: n.Mesh.Connect, GaveUp: func(ending proto.Ending) { n.roster.GiveUp(ending) },
		Crowded: rivals > runtime.NumCPU(), InProcess: n.host.InProcess, LocalRanks: directory.LocalRanks(job.Rank),
		NoSingleCopy: job.NoSingleCopy, PreferSingleCopy: job.PreferSingleCopy,
		Sync: job.Sync, Stall: job.Stall, Warn: job.Warn,
	}
}

func (n *Node) dial(ctx context.Context, rank int, purpose handshake.Purpose) (net.Conn, error) {
	conn, _, err := n.Mesh.Dial(ctx, rank, purpose)
	return conn, err
}

func (n *Node) aborted(rank, code int) {
	n.host.Aborted(rank, code)
	n.Engine.Close(&AbortError{rank, code})
}

// Finalize leaves the job together with the other ranks.
func (n *Node) Finalize() error {
	if err := n.Engine.Leave(proto.ErrFinalized); err != nil {
		return err
	}
	n.roster.Barrier()
	err := n.Engine.HangUp()
	n.Close()
	if n.host.Finalized != nil {
		n.host.Finalized()
	}
	return errors.Join(err, n.Job.Finalize())
}

// Abort ends the job. It does not return.
func (n *Node) Abort(code int) {
	n.roster.Abort(code)
	n.host.Exit(code)
}

// Close releases everything at once. Before the barrier, the other ranks take that for a death.
func (n *Node) Close() {
	n.closing.Do(func() {
		n.roster.Close()
		n.Engine.Close(proto.ErrFinalized)
		n.Mesh.Close()
	})
}
