#include "textflag.h"

#define SYS_write 1

// The kernel passes the signal in DI, and restores every register afterwards.
TEXT handler<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ DI, -8(SP)
	LEAQ -8(SP), SI
	MOVQ ·caughtPipe(SB), DI
	MOVQ $1, DX
	MOVQ $SYS_write, AX
	SYSCALL
	RET

// func handlerAddress() uint64
TEXT ·handlerAddress(SB), NOSPLIT, $0-8
	LEAQ handler<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
