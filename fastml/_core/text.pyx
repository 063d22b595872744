"""Texts as hashed words, and a linear map of their TF-IDF that builds no matrix.

Stored models hold these hashes and were fitted with these weights, so none may change.
"""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING
from libc.math cimport sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc, qsort

import unicodedata

import numpy as np

# What starts or ends each kind of token's hash.
cpdef enum:
    WORD = 1
    PAIR = 2
    NGRAM = 3

cdef enum:
    UNKNOWN, SPACE, LETTER, SIGN

# The lengths of a text's parts, beside 1 for its n-grams.
LABEL_WEIGHT, WORD_WEIGHT, PAIR_WEIGHT = 0.5, 0.7, 0.4

cdef uint8_t[0x110000] roles  # of each character, once it has been met


cdef inline int64_t mixed(uint64_t first, uint64_t second) noexcept:
    """The hash of two integers, by SplitMix64's finalizer."""
    cdef uint64_t bits = first * 0x9E3779B97F4A7C15ULL + second
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return <int64_t>(bits ^ (bits >> 31))


cdef inline uint64_t code_at(str text, Py_ssize_t at) noexcept:
    """A character's number. Half of a surrogate pair is a question mark."""
    cdef uint64_t code = <uint64_t><Py_UCS4>text[at]
    return 63 if 0xD800 <= code <= 0xDFFF else code


cdef inline int role(uint64_t code) except -1:
    """A sign is a word by itself: punctuation, an emoji, or a character of Chinese or Japanese."""
    if roles[code] == UNKNOWN:
        character = chr(code)
        is_ideograph = 0x3040 <= code <= 0x9FFF or code >= 0x20000
        is_letter = unicodedata.category(character)[0] in "LMN" and not is_ideograph
        roles[code] = SPACE if character.isspace() else LETTER if is_letter else SIGN
    return roles[code]


cdef struct Word:
    int64_t key
    Py_ssize_t start, end


cdef bint next_word(str text, Word* word) except -1:
    """Move to the word after this one, if there is any."""
    cdef Py_ssize_t at = word.end, size = len(text)
    cdef uint64_t total
    while at < size and role(code_at(text, at)) == SPACE:
        at += 1
    if at == size:
        return False
    word.start, word.end, total = at, at + 1, mixed(code_at(text, at), 0)
    if role(code_at(text, at)) == LETTER:
        while word.end < size and role(code_at(text, word.end)) == LETTER:
            total += <uint64_t>mixed(code_at(text, word.end), word.end - at)
            word.end += 1
    word.key = mixed(total, WORD)
    return True


def words(list texts, dict spellings=None):
    """The text that each word is in, and its hash. Any `spellings` gain the words, by hash."""
    cdef Py_ssize_t row, count = 0, most = sum(map(len, texts))
    cdef Word word
    rows, keys = np.empty(most, np.int32), np.empty(most, np.int64)
    cdef int32_t[::1] row_of = rows
    cdef int64_t[::1] key_of = keys
    cdef str text
    for row in range(len(texts)):
        text, word.end = texts[row], 0
        while next_word(text, &word):
            row_of[count], key_of[count] = row, word.key
            count += 1
            if spellings is not None and word.key not in spellings:
                spellings[word.key] = text[word.start:word.end]
    return rows[:count].copy(), keys[:count].copy()


cdef int compare(const void* first, const void* second) noexcept nogil:
    """Orders anything that starts with an int64."""
    cdef int64_t a = (<const int64_t*>first)[0], b = (<const int64_t*>second)[0]
    return (a > b) - (a < b)


@cython.final
cdef class TextMap:
    """Takes a text to its TF-IDF times `components`, which has a row for each of the `keys`."""

    cdef const int64_t[::1] keys
    cdef const float[::1] idf  # the last is for any other token
    cdef const float[:, ::1] components
    cdef Py_ssize_t n_keys, width
    cdef double label_weight, word_weight, pair_weight

    def __init__(self, keys, idf, components):
        if not len(keys) == len(components) == len(idf) - 1:
            raise ValueError("Each token needs a weight and a row of components.")
        self.keys, self.idf, self.components = keys, idf, components
        self.n_keys, self.width = components.shape
        self.label_weight, self.word_weight = LABEL_WEIGHT, WORD_WEIGHT
        self.pair_weight = PAIR_WEIGHT

    def __call__(self, list texts, const int64_t[::1] labels):
        """(n, outputs), for texts and the hash of each as a whole."""
        if len(texts) != labels.shape[0]:
            raise ValueError("Each text needs a hash.")
        result = np.zeros((len(texts), self.width), np.float32)
        cdef float[:, ::1] outputs = result
        # A word has under two n-grams for each of its characters.
        cdef Py_ssize_t row, room = 1 + max(map(len, texts), default=0)
        cdef Word* found = <Word*>malloc(room * sizeof(Word))
        cdef int64_t* places = <int64_t*>malloc(2 * room * sizeof(int64_t))
        cdef dict images = {}
        try:
            if found == NULL or places == NULL:
                raise MemoryError()
            for row in range(len(texts) if self.width else 0):
                self.add_text(texts[row], images, found, places, &outputs[row, 0])
                self.add(self.place(labels[row]), self.label_weight, &outputs[row, 0])
        finally:
            free(found)
            free(places)
        return result

    cdef int add_text(
        self, str text, dict images, Word* found, int64_t* places, float* output
    ) except -1:
        """The words' images by their weights, and the pairs, over the length of those weights."""
        cdef Py_ssize_t at, j, first = 0, count = 0
        cdef double weight, square = 0
        cdef float* image
        cdef Word word
        word.end = 0
        while next_word(text, &word):
            found[count] = word
            count += 1
        if not count:
            return 0
        for at in range(count - 1):
            places[at] = self.place(mixed(mixed(found[at].key, found[at + 1].key), PAIR))
        self.add_weighted(places, count - 1, self.pair_weight, output)
        qsort(found, count, sizeof(Word), compare)
        for at in range(count):
            if at + 1 == count or found[at + 1].key != found[at].key:
                known = images.get(found[at].key)
                if known is None:
                    known = images[found[at].key] = self.image(text, found[at], places)
                image = <float*>PyByteArray_AS_STRING(known)
                weight, first = sqrt(at + 1 - first) * image[self.width], at + 1
                square += weight * weight
                for j in range(self.width):
                    output[j] += <float>weight * image[j]
        self.divide(output, square)
        return 0

    cdef bytearray image(self, str text, Word word, int64_t* places):
        """The outputs of a word's n-grams and of the word itself, and then its weight."""
        cdef bytearray result = bytearray(sizeof(float) * (self.width + 1))
        cdef float* image = <float*>PyByteArray_AS_STRING(result)
        cdef Py_ssize_t start, at, count = 0
        cdef int64_t key
        for start in range(word.start - 1, word.end - 1):  # with a space at either end
            key = code_at(text, start) if start >= word.start else 32
            key = mixed(key, NGRAM)
            for at in range(start + 1, min(start + 4, word.end + 1)):
                key = mixed(key, code_at(text, at) if at < word.end else 32)
                if at > start + 1:  # runs of three and of four
                    places[count] = self.place(key)
                    count += 1
        self.divide(image, self.add_weighted(places, count, 1, image))
        at = self.place(word.key)
        self.add(at, self.word_weight, image)
        image[self.width] = self.idf[at]
        return result

    cdef double add_weighted(
        self, int64_t* places, Py_ssize_t count, double factor, float* output
    ) noexcept:
        """Add each token by the root of its count times its weight. Returns the sum of squares."""
        cdef Py_ssize_t at, first = 0
        cdef double weight, square = 0
        qsort(places, count, sizeof(int64_t), compare)
        for at in range(count):
            if at + 1 == count or places[at + 1] != places[at]:
                weight, first = sqrt(at + 1 - first) * self.idf[places[at]], at + 1
                square += weight * weight
                self.add(places[at], factor * weight, output)
        return square

    cdef void add(self, Py_ssize_t place, double weight, float* output) noexcept:
        cdef Py_ssize_t j
        if place < self.n_keys:
            for j in range(self.width):
                output[j] += <float>weight * self.components[place, j]

    cdef void divide(self, float* output, double square) noexcept:
        cdef Py_ssize_t j
        cdef float factor = 1 / sqrt(square) if square > 0 else 1
        for j in range(self.width):
            output[j] *= factor

    cdef Py_ssize_t place(self, int64_t key) noexcept:
        """Where a token is among the keys, or their number if it is not."""
        cdef Py_ssize_t half, low = 0, size = self.n_keys
        while size > 1:
            half = size >> 1
            low = low + half if self.keys[low + half] <= key else low
            size -= half
        return low if size and self.keys[low] == key else self.n_keys
