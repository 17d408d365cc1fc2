#include "textflag.h"

// func clone(trap, a1, a2 uintptr, entry func(*script), s *script) int
TEXT ·clone(SB), NOSPLIT, $0-48
	MOVD trap+0(FP), R8
	MOVD a1+8(FP), R0
	MOVD a2+16(FP), R1
	MOVD entry+24(FP), R26
	MOVD s+32(FP), R19
	SVC
	CBZ  R0, child
	MOVD R0, ret+40(FP)
	RET

	// The child is on its own stack, and never returns. It calls a Go function
	// as Go does: the argument in R0.
child:
	MOVD R19, R0
	MOVD (R26), R20
	CALL (R20)
	UNDEF
