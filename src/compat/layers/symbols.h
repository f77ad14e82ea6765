/* Finding the vendor's own functions, in libraries that the program has loaded. */
#pragma once

#include <stdatomic.h>

struct symbol {
    const char *library; /* how its file's name begins, such as "librocblas" */
    const char *name;
    _Atomic(void *) address;
};

/* The function that the program would have got without this library, or NULL. Nothing is loaded. */
void *symbol_find(struct symbol *symbol);

/* What CALL gives when there is no such function. No vendor has this status. */
enum { ABSENT = -1 };

/* Calls a function that returns a status. Both lists are in parentheses. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define CALL(library, name, parameters, arguments)                           \
    __extension__({                                                          \
        static struct symbol symbol = {library, #name};                      \
        int(*function) parameters = (int(*) parameters)symbol_find(&symbol); \
        function ? function arguments : ABSENT;                              \
    })
/* NOLINTEND(bugprone-macro-parentheses) */
