package bpf

func (t *callTable) addLegacyCalls() {}
