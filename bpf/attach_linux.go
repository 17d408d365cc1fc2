package bpf

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

var errRefused = errors.New("the kernel refuses such programs")

// optionalHooks came with Linux 6.2. Before that, the hooks on attributes saw their work.
var optionalHooks = map[string]bool{"inode_set_acl": true, "inode_remove_acl": true}

// describe returns the programs for an entry, fitted to the running kernel.
func describe(entry Entry, load uint64, types *btf.Cache) (*ebpf.CollectionSpec, error) {
	if !entry.Decides() {
		spec, err := loadReports()
		if kernel, _ := types.Kernel(); kernel != nil && kernel.TypeByName("btf_trace_landlock_deny_access_fs", new(*btf.Typedef)) != nil {
			return nil, errors.New("the kernel's Landlock has no tracepoints")
		}
		if err != nil {
			return nil, err
		}
		return spec, spec.Variables["this_load"].Set(load)
	}
	if refused(entry, types) {
		return nil, errRefused
	}
	facts, err := readFacts(types)
	if err == nil {
		err = facts.admit(entry)
	}
	if err != nil {
		return nil, err
	}
	spec, err := loadHooks()
	if err != nil {
		return nil, err
	}
	kernel, err := types.Kernel()
	if err != nil {
		return nil, err
	}
	setattrHasIdmap := false
	for name, program := range spec.Programs {
		function := "bpf_lsm_" + name
		if entry == Wrapper {
			function = "security_" + strings.TrimSuffix(name, "_security")
		}
		var target *btf.Func
		if err = kernel.TypeByName(function, &target); errors.Is(err, btf.ErrNotFound) && optionalHooks[name] {
			delete(spec.Programs, name)
			continue
		} else if err != nil {
			return nil, fmt.Errorf("the kernel has no %s; it needs CONFIG_SECURITY_PATH, CONFIG_SECURITY_NETWORK and CONFIG_BPF_LSM", function)
		}
		signature, _ := target.Type.(*btf.FuncProto)
		if name == "inode_setattr" {
			setattrHasIdmap = len(signature.Params) == 3
		}
		if entry == Wrapper {
			program.Type, program.AttachType, program.AttachTo = ebpf.Tracing, ebpf.AttachModifyReturn, function
			if _, void := signature.Return.(*btf.Void); void {
				program.AttachType = ebpf.AttachTraceFEntry
			}
		}
	}
	return spec, errors.Join(
		spec.Variables["landlock_offset"].Set(facts.LandlockOffset), spec.Variables["this_load"].Set(load),
		spec.Variables["rename_count_address"].Set(facts.RenameLock), spec.Variables["mount_count_address"].Set(facts.MountLock),
		spec.Variables["setattr_has_idmap"].Set(setattrHasIdmap), spec.Variables["calls"].Set(calls()),
	)
}

// refused tries the smallest program, so that a machine which allows none says so and not something vaguer.
func refused(entry Entry, types *btf.Cache) bool {
	smallest := &ebpf.ProgramSpec{
		Type: ebpf.LSM, AttachType: ebpf.AttachLSMMac, AttachTo: "file_open", License: "GPL",
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()},
	}
	if entry == Wrapper {
		smallest.Type, smallest.AttachType, smallest.AttachTo = ebpf.Tracing, ebpf.AttachModifyReturn, "security_file_open"
	}
	spec := &ebpf.CollectionSpec{Programs: map[string]*ebpf.ProgramSpec{"smallest": smallest}}
	loaded, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Cache: types})
	if err == nil {
		loaded.Close()
	}
	return errors.Is(err, unix.EPERM)
}

// attach loads the programs on the maps pinned in one folder, and pins their links in another.
func attach(spec *ebpf.CollectionSpec, few bool, mapFolder, linkFolder string, types *btf.Cache) (map[string]*ebpf.Map, error) {
	for name, m := range spec.Maps {
		if !strings.HasPrefix(name, ".") { // the others are the programs' constants
			m.Pinning = ebpf.PinByName
		}
		if few && (name == "edges" || name == "makers") {
			m.MaxEntries /= 8
		}
	}
	loaded, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{Maps: ebpf.MapOptions{PinPath: mapFolder}, Cache: types})
	if errors.Is(err, unix.EPERM) {
		return nil, errRefused
	} else if err != nil {
		return nil, err
	}
	for name, program := range loaded.Programs {
		if err == nil {
			err = attachOne(program, spec.Programs[name], filepath.Join(linkFolder, name))
		}
		_ = program.Close() // its link holds it
	}
	return loaded.Maps, err
}

func attachOne(program *ebpf.Program, spec *ebpf.ProgramSpec, pin string) (err error) {
	var attached link.Link
	switch spec.Type {
	case ebpf.LSM:
		attached, err = link.AttachLSM(link.LSMOptions{Program: program})
	case ebpf.Tracing:
		attached, err = link.AttachTracing(link.TracingOptions{Program: program, AttachType: spec.AttachType})
	default:
		attached, err = link.AttachRawTracepoint(link.RawTracepointOptions{Name: spec.AttachTo, Program: program})
	}
	switch {
	case errors.Is(err, unix.E2BIG):
		return fmt.Errorf("%s has as many programs as the kernel allows", spec.AttachTo)
	case errors.Is(err, unix.ENOENT):
		return fmt.Errorf("the kernel has no %s", spec.AttachTo)
	case err != nil:
		return fmt.Errorf("attaching to %s: %w", spec.AttachTo, err)
	}
	return errors.Join(attached.Pin(pin), attached.Close())
}
