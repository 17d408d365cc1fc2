#include "textflag.h"

// func clone(trap, a1, a2 uintptr, s *script, command bool) int
TEXT ·clone(SB), NOSPLIT, $8-48
	MOVQ trap+0(FP), AX
	MOVQ a1+8(FP), DI
	MOVQ a2+16(FP), SI
	MOVQ s+24(FP), R12
	MOVQ $·wardenMain(SB), R13
	CMPB command+32(FP), $0
	JEQ  call
	MOVQ $·commandMain(SB), R13

call:
	SYSCALL
	TESTQ AX, AX
	JEQ   child
	MOVQ  AX, ret+40(FP)
	RET

	// The child is on its own stack, and never returns.
child:
	MOVQ R12, 0(SP)
	CALL R13
	UNDEF
