#include "textflag.h"

// func clone(trap, a1, a2 uintptr, entry func(*script), s *script) int
TEXT ·clone(SB), NOSPLIT|NOFRAME, $0-48
	MOVQ  trap+0(FP), AX
	MOVQ  a1+8(FP), DI
	MOVQ  a2+16(FP), SI
	MOVQ  entry+24(FP), DX
	MOVQ  s+32(FP), R12
	SYSCALL
	TESTQ AX, AX
	JEQ   child
	MOVQ  AX, ret+40(FP)
	RET

	// The child is on its own stack, and never returns. It calls a Go function
	// as Go does: the argument in AX, and X15 zero.
child:
	MOVQ R12, AX
	PXOR X15, X15
	MOVQ (DX), R13
	CALL R13
	UNDEF
