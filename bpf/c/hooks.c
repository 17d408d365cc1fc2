// The guard's hooks. One attachment serves every run, each with its own rules in maps.
#include "names.h"
#include "sockets.h"
#include "tasks.h"

// These keep the types that only the Go side names in the compiled object.
const enum op *named_op;
const enum mark *named_mark;
const enum limit *named_limit;
const enum list *named_list;
const enum cause *named_cause;
const enum target *named_target;
