/* The functions that Python calls. _core.pyi describes them. */

#include "arguments.h"
#include "flac.h"
#include "flac_crc.h"
#include "mp3.h"
#include "opus.h"
#include "wav.h"

#define BRIEF_BYTES 65536 /* Less is done sooner than Python's lock could be given up and won back. */

static const Kernels *chosen_kernels;

/* Let other Python threads run during long work. Pass the result to `lock_again`. */
static PyThreadState *unlock_for(size_t bytes) { return bytes >= BRIEF_BYTES ? PyEval_SaveThread() : NULL; }

static void lock_again(PyThreadState *thread) {
    if (thread)
        PyEval_RestoreThread(thread);
}

/* Fill a FlacStream, for PyArg_ParseTuple. */
static int to_stream(PyObject *tuple, void *address) {
    FlacStream *stream = address;
    int block_size;
    if (!PyArg_Parse(tuple, "(iii)", &stream->channels, &stream->bits, &block_size))
        return false;
    stream->block_size = block_size;
    if (stream->channels >= 1 && stream->channels <= MAX_CHANNELS && stream->bits >= 1 &&
        stream->bits <= MAX_BITS && block_size >= 0)
        return true;
    PyErr_SetString(PyExc_ValueError, "the core does not take this stream");
    return false;
}

static PyObject *py_fill_batch(Loan **loans, PyObject *arguments) {
    const Kernels *kernels = chosen_kernels;
    Batch batch;
    if (!parse_batch(loans, arguments, &batch))
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    Status status = fill_batch(kernels, &batch);
    PyEval_RestoreThread(thread);
    return PyLong_FromLong(status);
}

static PyObject *py_open_flac(Loan **loans, PyObject *arguments) {
    PyObject *first, *second;
    Bytes streaminfo, frames;
    if (!PyArg_ParseTuple(arguments, "OO", &first, &second) || !borrow(loans, first, &streaminfo) ||
        !borrow(loans, second, &frames))
        return NULL;
    FlacInfo info = {0};
    Status status = flac_open(streaminfo, frames, &info);
    return Py_BuildValue("i(iin)", status, info.stream.channels, info.stream.bits, info.stream.block_size);
}

static PyObject *py_find_flac_frame(Loan **loans, PyObject *arguments) {
    PyObject *data;
    FlacStream stream;
    Bytes bytes;
    if (!PyArg_ParseTuple(arguments, "O&O", to_stream, &stream, &data) || !borrow(loans, data, &bytes))
        return NULL;
    FlacDecoder decoder = {.kernels = chosen_kernels};
    FlacPlace found;
    Status status = flac_find(&decoder, &stream, bytes, &found);
    flac_free(&decoder);
    if (status == NO_MEMORY)
        return PyErr_NoMemory();
    return status == OK ? Py_BuildValue("nn", found.offset, found.sample) : Py_BuildValue("");
}

static PyObject *py_decode_flac(Loan **loans, PyObject *arguments) {
    PyObject *data, *out;
    FlacStream stream;
    Py_ssize_t start;
    Bytes frames;
    Target target = {.channel_step = 1, .source = {0, 1, 2, 3, 4, 5, 6, 7}};
    size_t room;
    if (!PyArg_ParseTuple(arguments, "O&OnO", to_stream, &stream, &data, &start, &out) ||
        !borrow(loans, data, &frames) || !borrow_floats(loans, out, &target.samples, &room))
        return NULL;
    if (start < 0)
        return PyErr_Format(PyExc_ValueError, "start is negative");
    target.frame_step = target.channels = stream.channels;
    FlacDecoder decoder = {.kernels = chosen_kernels};
    FlacPlace reached;

    PyThreadState *thread = unlock_for(room * sizeof(float) + frames.size);
    Status status = flac_decode(&decoder, &stream, frames, start, room / stream.channels, target, &reached);
    if ((status == OK || status == CUT_SHORT) && flac_flush(&decoder) != OK)
        status = DAMAGED;
    flac_free(&decoder);
    lock_again(thread);
    if (status == NO_MEMORY)
        return PyErr_NoMemory();
    return Py_BuildValue("inn", status, reached.offset, reached.sample);
}

static PyObject *py_flac_crc(Loan **loans, PyObject *arguments) {
    const Kernels *kernels = chosen_kernels;
    PyObject *data;
    unsigned short before;
    Bytes bytes;
    if (!PyArg_ParseTuple(arguments, "OH", &data, &before) || !borrow(loans, data, &bytes))
        return NULL;
    PyThreadState *thread = unlock_for(bytes.size);
    unsigned crc = frame_crc(kernels, bytes, before);
    lock_again(thread);
    return PyLong_FromLong(crc);
}

static PyObject *py_decode_pcm(Loan **loans, PyObject *arguments) {
    const Kernels *kernels = chosen_kernels;
    PyObject *data, *out;
    unsigned encoding, bits;
    Bytes bytes;
    float *samples;
    size_t count;
    PcmKind kind;
    if (!PyArg_ParseTuple(arguments, "OIIO", &data, &encoding, &bits, &out) || !borrow(loans, data, &bytes) ||
        !borrow_floats(loans, out, &samples, &count))
        return NULL;
    if (pcm_kind(encoding, bits, &kind) != OK || bytes.size != count * bits / 8)
        return PyErr_Format(PyExc_ValueError, "the bytes are not plain PCM of that length");
    PyThreadState *thread = unlock_for(bytes.size);
    kernels->convert(bytes.data, kind, count, pcm_scale(kind), samples, false);
    lock_again(thread);
    Py_RETURN_NONE;
}

/* The arguments of the four functions for mp3 and Opus. */
typedef struct {
    Bytes file;
    Py_ssize_t frames; /* that the file is said to have */
    float *samples;    /* only for decoding */
    size_t room;       /* in floats */
} LossyCall;

static bool parse_lossy_call(Loan **loans, PyObject *arguments, bool decodes, LossyCall *call) {
    PyObject *data, *out = NULL;
    return PyArg_ParseTuple(arguments, decodes ? "OnO" : "On", &data, &call->frames, &out) &&
           borrow(loans, data, &call->file) &&
           (!decodes || borrow_floats(loans, out, &call->samples, &call->room));
}

static PyObject *py_open_mp3(Loan **loans, PyObject *arguments) {
    LossyCall call;
    if (!parse_lossy_call(loans, arguments, false, &call))
        return NULL;
    Mp3Info info;
    if (mp3_open(call.file, call.frames, &info) != OK)
        Py_RETURN_NONE;
    return Py_BuildValue("iiNnn", info.rate, info.channels, PyBool_FromLong(info.has_xing), info.first_size,
                         info.coded.size);
}

static PyObject *py_decode_mp3(Loan **loans, PyObject *arguments) {
    LossyCall call;
    if (!parse_lossy_call(loans, arguments, true, &call))
        return NULL;
    Mp3Info info;
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done = mp3_open(call.file, call.frames, &info) == OK &&
                   mp3_decode(&info, call.samples, call.room / info.channels) == OK;
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(is_done);
}

static PyObject *py_is_quiet_enough(Loan **loans, PyObject *arguments) {
    PyObject *array;
    int channels;
    float *samples;
    size_t count;
    if (!PyArg_ParseTuple(arguments, "Oi", &array, &channels) ||
        !borrow_floats(loans, array, &samples, &count))
        return NULL;
    if (channels != 1 && channels != 2)
        return PyErr_Format(PyExc_ValueError, "an mp3 has one or two channels");
    return PyBool_FromLong(is_quiet_enough(samples, count / channels, channels));
}

static PyObject *py_open_opus(Loan **loans, PyObject *arguments) {
    LossyCall call;
    if (!parse_lossy_call(loans, arguments, false, &call))
        return NULL;
    OpusInfo info;
    if (opus_open(call.file, call.frames, &info) != OK)
        Py_RETURN_NONE;
    return Py_BuildValue("ii", info.rate, info.channels);
}

static PyObject *py_decode_opus(Loan **loans, PyObject *arguments) {
    LossyCall call;
    if (!parse_lossy_call(loans, arguments, true, &call))
        return NULL;
    OpusInfo info;
    PyThreadState *thread = PyEval_SaveThread();
    bool is_done = opus_open(call.file, call.frames, &info) == OK &&
                   info.frames == call.room / info.channels && opus_decode_file(&info, call.samples) == OK;
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(is_done);
}

static PyObject *path(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyUnicode_FromString(chosen_kernels->name);
}

static PyObject *use_path(PyObject *Py_UNUSED(module), PyObject *name) {
    const Kernels *all[] = {&portable_kernels, avx2_kernels()};
    for (int i = 0; i < 2; i++)
        if (all[i] && PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, all[i]->name) == 0) {
            chosen_kernels = all[i];
            Py_RETURN_TRUE;
        }
    Py_RETURN_FALSE;
}

/* Define `with_loans_NAME`, which calls `py_NAME` and then returns whatever that borrowed. */
#define WITH_LOANS(name)                                                                                     \
    static PyObject *with_loans_##name(PyObject *Py_UNUSED(module), PyObject *arguments) {                   \
        Loan *loans = NULL;                                                                                  \
        PyObject *result = py_##name(&loans, arguments);                                                     \
        return_loans(loans);                                                                                 \
        return result;                                                                                       \
    }
WITH_LOANS(fill_batch)
WITH_LOANS(open_flac)
WITH_LOANS(find_flac_frame)
WITH_LOANS(decode_flac)
WITH_LOANS(flac_crc)
WITH_LOANS(decode_pcm)
WITH_LOANS(open_mp3)
WITH_LOANS(decode_mp3)
WITH_LOANS(is_quiet_enough)
WITH_LOANS(open_opus)
WITH_LOANS(decode_opus)

static PyMethodDef functions[] = {
    {"fill_batch", with_loans_fill_batch, METH_VARARGS, NULL},
    {"open_flac", with_loans_open_flac, METH_VARARGS, NULL},
    {"find_flac_frame", with_loans_find_flac_frame, METH_VARARGS, NULL},
    {"decode_flac", with_loans_decode_flac, METH_VARARGS, NULL},
    {"flac_crc", with_loans_flac_crc, METH_VARARGS, NULL},
    {"decode_pcm", with_loans_decode_pcm, METH_VARARGS, NULL},
    {"open_mp3", with_loans_open_mp3, METH_VARARGS, NULL},
    {"decode_mp3", with_loans_decode_mp3, METH_VARARGS, NULL},
    {"is_quiet_enough", with_loans_is_quiet_enough, METH_VARARGS, NULL},
    {"open_opus", with_loans_open_opus, METH_VARARGS, NULL},
    {"decode_opus", with_loans_decode_opus, METH_VARARGS, NULL},
    {"path", path, METH_NOARGS, NULL},
    {"use_path", use_path, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_core", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void) {
    chosen_kernels = avx2_kernels() ? avx2_kernels() : &portable_kernels;
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddIntMacro(module, OK) || PyModule_AddIntMacro(module, NOT_TAKEN) ||
                   PyModule_AddIntMacro(module, CUT_SHORT) || PyModule_AddIntMacro(module, MAX_CHANNELS) ||
                   PyModule_AddIntMacro(module, MAX_AXES) ||
                   PyModule_AddIntConstant(module, "HAS_LIBMPG123", find_libmpg123()) ||
                   PyModule_AddIntConstant(module, "HAS_LIBOPUS", find_libopus())))
        Py_CLEAR(module);
    return module;
}
