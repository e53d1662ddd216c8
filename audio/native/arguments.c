#include "arguments.h"

struct Loan {
    Loan *next;
    Py_buffer view; /* Either this is set, */
    void *memory;   /* or this. */
};

static bool require(bool condition, const char *complaint) {
    if (!condition)
        PyErr_SetString(PyExc_ValueError, complaint);
    return condition;
}

static Loan *new_loan(Loan **loans) {
    Loan *loan = calloc(1, sizeof(Loan));
    if (!loan)
        return (Loan *)PyErr_NoMemory();
    loan->next = *loans;
    return *loans = loan;
}

void return_loans(Loan *loans) {
    for (Loan *next; loans; loans = next) {
        next = loans->next;
        PyBuffer_Release(&loans->view);
        free(loans->memory);
        free(loans);
    }
}

/* Return zeroed memory that lasts as long as the loans. */
static void *allocate(Loan **loans, size_t count, size_t size) {
    Loan *loan = new_loan(loans);
    if (loan && !(loan->memory = calloc(count + 1, size)))
        PyErr_NoMemory();
    return loan ? loan->memory : NULL;
}

static Py_buffer *borrow_view(Loan **loans, PyObject *object, int flags) {
    Loan *loan = new_loan(loans);
    return loan && PyObject_GetBuffer(object, &loan->view, flags) == 0 ? &loan->view : NULL;
}

bool borrow(Loan **loans, PyObject *object, Bytes *bytes) {
    Py_buffer *view = borrow_view(loans, object, PyBUF_SIMPLE);
    if (view)
        *bytes = (Bytes){view->len ? view->buf : "", view->len};
    return view;
}

static bool borrow_unless_none(Loan **loans, PyObject *object, Bytes *bytes) {
    return object == Py_None || borrow(loans, object, bytes);
}

static Py_buffer *borrow_array(Loan **loans, PyObject *object, bool of_floats) {
    Py_buffer *view = borrow_view(loans, object, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE | PyBUF_FORMAT);
    if (!view || !of_floats)
        return view;
    bool is_aligned = (uintptr_t)view->buf % sizeof(float) == 0;
    return require(strcmp(view->format, "f") == 0 && is_aligned, "samples must be float32") ? view : NULL;
}

bool borrow_floats(Loan **loans, PyObject *object, float **floats, size_t *count) {
    Py_buffer *view = borrow_array(loans, object, true);
    if (view) {
        *floats = view->buf;
        *count = view->len / sizeof(float);
    }
    return view;
}

static bool parse_field(Loan **loans, PyObject *fields, const char *name, size_t width, Field *field) {
    PyObject *parts = PyDict_GetItemString(fields, name), *validity, *numbers, *items;
    Py_ssize_t first;
    const Bytes none = {(const uint8_t *)"", 0};
    *field = (Field){.validity = none, .numbers = none, .width = width, .items = none};
    if (!parts) /* It belongs to the other kind of column. */
        return true;
    if (!PyArg_Parse(parts, "(nOOO)", &first, &validity, &numbers, &items))
        return false;
    field->first = first;
    return require(first >= 0 && first <= INT32_MAX, "a field's offset is out of range") &&
           borrow_unless_none(loans, validity, &field->validity) &&
           borrow_unless_none(loans, numbers, &field->numbers) &&
           borrow_unless_none(loans, items, &field->items);
}

static bool parse_fields(Loan **loans, PyObject *dict, Fields *fields) {
#define FIELD(name, width) parse_field(loans, dict, #name, width, &fields->name)
    return FIELD(path, 4) && FIELD(offset, 8) && FIELD(size, 8) && FIELD(checksum, 8) && FIELD(start, 8) &&
           FIELD(frames, 8) && FIELD(format, 4) && FIELD(sample_rate, 4) && FIELD(channel, 4) &&
           FIELD(total_frames, 8) && FIELD(mtime, 8) && FIELD(start_seconds, 8) && FIELD(dtype, 4) &&
           FIELD(shape, 4) && FIELD(time_axis, 4) && FIELD(rate, 8);
#undef FIELD
}

static bool parse_held(Loan **loans, PyObject *files, size_t rows, Column *column) {
    if (PyTuple_Size(files) == 0)
        return true;
    Bytes *held = allocate(loans, rows, sizeof(Bytes));
    if (!held ||
        !require((size_t)PyTuple_Size(files) == rows, "there must be a held file or None for each row"))
        return false;
    for (size_t row = 0; row < rows; row++)
        if (!borrow_unless_none(loans, PyTuple_GetItem(files, row), &held[row]))
            return false;
    column->held = held;
    return true;
}

static bool parse_audio_layout(PyObject *wish, const Py_buffer *padded, AudioLayout *layout) {
    int rate, is_mono;
    const uint8_t *listed;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(wish, "ipy#", &rate, &is_mono, &listed, &count) ||
        !require(padded->ndim == 3, "padded audio must be (rows, channels, frames)"))
        return false;
    layout->rate = rate;
    layout->choice = is_mono ? MONO : count ? LISTED : ALL;
    layout->channels = padded->shape[1];
    layout->width = padded->shape[2];
    for (Py_ssize_t i = 0; i < count && i < MAX_CHANNELS; i++)
        layout->listed[i] = listed[i];
    bool has_room = layout->choice == ALL || padded->shape[1] == (is_mono ? 1 : count);
    return require(has_room && count <= MAX_CHANNELS,
                   "the padded audio has other channels than those asked for");
}

static bool parse_array_layout(PyObject *wish, const Py_buffer *padded, ArrayLayout *layout) {
    if (!PyArg_ParseTuple(wish, "sid", &layout->dtype, &layout->time_axis, &layout->rate))
        return false;
    layout->item_size = padded->itemsize;
    layout->axes = padded->ndim - 1;
    if (!require(layout->axes <= MAX_AXES && layout->time_axis >= -1 && layout->time_axis < layout->axes,
                 "the padded arrays have too many axes, or too few"))
        return false;
    for (int axis = 0; axis < layout->axes; axis++)
        layout->shape[axis] = padded->shape[axis + 1];
    return true;
}

static bool parse_column(Loan **loans, PyObject *parts, size_t rows, Column *column) {
    PyObject *fields, *numbers, *held, *wish, *padded_object, *flags_object;
    int is_audio;
    if (!require(PyTuple_Check(parts), "a column must be a tuple") ||
        !PyArg_ParseTuple(parts, "pO!OO!O!OO", &is_audio, &PyDict_Type, &fields, &numbers, &PyTuple_Type,
                          &held, &PyTuple_Type, &wish, &padded_object, &flags_object))
        return false;
    Py_buffer *padded = borrow_array(loans, padded_object, is_audio);
    Py_buffer *flags = padded ? borrow_array(loans, flags_object, false) : NULL;
    if (!flags || !require(padded->ndim && (size_t)padded->shape[0] == rows && (size_t)flags->len == rows,
                           "a column must have the batch's rows"))
        return false;
    if (!borrow(loans, numbers, &column->numbers) ||
        !require(!column->numbers.size || column->numbers.size == 4 * rows, "each row must have a number"))
        return false;
    column->is_audio = is_audio;
    column->padded = padded->buf;
    column->row_size = rows ? padded->len / rows : 0;
    column->is_filled = flags->buf;
    return parse_fields(loans, fields, &column->fields) && parse_held(loans, held, rows, column) &&
           (is_audio ? parse_audio_layout(wish, padded, &column->audio)
                     : parse_array_layout(wish, padded, &column->array));
}

bool parse_batch(Loan **loans, PyObject *arguments, Batch *batch) {
    PyObject *roots, *columns;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &roots, &PyTuple_Type, &columns))
        return false;
    batch->rows = PyTuple_Size(roots);
    batch->column_count = PyTuple_Size(columns);
    if (!(batch->roots = allocate(loans, batch->rows, sizeof(char *))) ||
        !(batch->columns = allocate(loans, batch->column_count, sizeof(Column))))
        return false;
    for (size_t row = 0; row < batch->rows; row++)
        if (!(batch->roots[row] = PyBytes_AsString(PyTuple_GetItem(roots, row))))
            return false;
    for (size_t i = 0; i < batch->column_count; i++)
        if (!parse_column(loans, PyTuple_GetItem(columns, i), batch->rows, &batch->columns[i]))
            return false;
    return true;
}
