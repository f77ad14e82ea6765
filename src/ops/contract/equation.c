#include "ops/contract/equation.h"

#include <inttypes.h>
#include <string.h>

#include "base/util.h"

enum { FIRST_LETTER = PUMICE_MOST_AXES };

/* One tensor's part of the text. */
struct term {
    char letters[PUMICE_MOST_AXES];
    int count;
    int dots_at; /* the letters before "...", or -1 */
};

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* Stops at the first character that is no part of a term. */
static pumice_status read_term(const char **text, struct term *term)
{
    *term = (struct term){.dots_at = -1};
    for (;; ++*text) {
        if (strncmp(*text, "...", 3) == 0 && term->dots_at < 0) {
            term->dots_at = term->count;
            *text += 2;
        } else if (is_letter(**text) && term->count == PUMICE_MOST_AXES) {
            return INVALID("a tensor has at most %d axes", PUMICE_MOST_AXES);
        } else if (is_letter(**text)) {
            term->letters[term->count++] = **text;
        } else if (**text != ' ') {
            return PUMICE_OK;
        }
    }
}

static pumice_status read_terms(const char *text, struct term terms[TENSORS], bool *has_result)
{
    TRY(read_term(&text, &terms[OF_A]));
    if (*text == ',') {
        text++;
        TRY(read_term(&text, &terms[OF_B]));
        *has_result = strncmp(text, "->", 2) == 0;
        text += *has_result ? 2 : 0;
        TRY(read_term(&text, &terms[OF_C]));
        if (!*text)
            return PUMICE_OK;
    }
    return INVALID("at \"%.20s\": it must be two operands' letters with a comma between, and then "
                   "perhaps \"->\" and the result's",
                   text);
}

static void label_axes(const struct term *term, int dots, unsigned char *labels)
{
    for (int i = 0; i <= term->count; i++) {
        for (int dot = dots - 1; i == term->dots_at && dot >= 0; dot--)
            *labels++ = (unsigned char)dot;
        if (i < term->count)
            *labels++ = (unsigned char)(FIRST_LETTER + term->letters[i]);
    }
}

static pumice_status mismatch(int label, int64_t one, int64_t other)
{
    char name[] = {'"', (char)(label - FIRST_LETTER), '"', '\0'};
    return INVALID("%s has the sizes %" PRId64 " and %" PRId64,
                   label < FIRST_LETTER ? "an axis of \"...\"" : name, one, other);
}

/* A size of 1 gives way to the other operand's, but a diagonal must be square. */
static pumice_status add_operand(struct equation *equation, enum tensor tensor,
                                 const struct term *term, const pumice_view *view, int *dots)
{
    int extra = view->rank - term->count;
    if (extra < 0 || (extra > 0 && term->dots_at < 0))
        return INVALID("%c has %d axes, and %d letters", "AB"[tensor], view->rank, term->count);
    *dots = MAX(*dots, extra);
    unsigned char *labels = equation->labels[tensor];
    equation->ranks[tensor] = view->rank;
    label_axes(term, extra, labels);
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t size = view->shape[axis], *known = &equation->sizes[labels[axis]];
        for (int before = 0; before < axis; before++)
            if (labels[before] == labels[axis] && view->shape[before] != size)
                return mismatch(labels[axis], view->shape[before], size);
        if (*known < 0 || *known == 1)
            *known = size;
        else if (size != 1 && size != *known)
            return mismatch(labels[axis], *known, size);
    }
    return PUMICE_OK;
}

static int occurrences(const struct term *term, char letter)
{
    int count = 0;
    for (int i = 0; i < term->count; i++)
        count += term->letters[i] == letter;
    return count;
}

static pumice_status imply_result(struct term terms[TENSORS])
{
    struct term *result = &terms[OF_C];
    *result = (struct term){0};
    for (int letter = 'A'; letter <= 'z'; letter++) {
        if (occurrences(&terms[OF_A], (char)letter) + occurrences(&terms[OF_B], (char)letter) != 1)
            continue;
        if (result->count == PUMICE_MOST_AXES)
            return INVALID("the result would have over %d axes", PUMICE_MOST_AXES);
        result->letters[result->count++] = (char)letter;
    }
    return PUMICE_OK;
}

static pumice_status add_result(struct equation *equation, const struct term *term, int dots)
{
    if (dots && term->dots_at < 0)
        return INVALID("the operands have axes in \"...\", so the result needs \"...\" too");
    if (term->count + dots > PUMICE_MOST_AXES)
        return INVALID("the result would have over %d axes", PUMICE_MOST_AXES);
    for (int i = 0; i < term->count; i++) {
        char letter = term->letters[i];
        if (equation->sizes[FIRST_LETTER + letter] < 0)
            return INVALID("the result has \"%c\", which neither operand has", letter);
        if (occurrences(term, letter) > 1)
            return INVALID("the result has \"%c\" twice", letter);
    }
    equation->ranks[OF_C] = term->count + dots;
    label_axes(term, dots, equation->labels[OF_C]);
    return PUMICE_OK;
}

static pumice_status match(const char *text, const pumice_view operands[2],
                           struct equation *equation)
{
    struct term terms[TENSORS];
    bool has_result;
    int dots = 0;
    TRY(read_terms(text, terms, &has_result));
    *equation = (struct equation){0};
    for (int label = 0; label < LABELS; label++)
        equation->sizes[label] = -1;
    TRY(add_operand(equation, OF_A, &terms[OF_A], &operands[OF_A], &dots));
    TRY(add_operand(equation, OF_B, &terms[OF_B], &operands[OF_B], &dots));
    if (!has_result)
        TRY(imply_result(terms));
    return add_result(equation, &terms[OF_C], dots);
}

pumice_status equation_read(const char *text, const pumice_view operands[2],
                            struct equation *equation)
{
    pumice_status status = match(text, operands, equation);
    return status == PUMICE_OK
               ? status
               : FAILURE(status, "equation \"%.200s\": %s", text, pumice_last_error());
}
