from libc.stdint cimport int32_t, int64_t, uint16_t, uint64_t


cdef extern from "ops.h" nogil:
    enum:
        FM_STRIP
        FM_PANEL_BYTES
        FM_LONGEST
        FM_LEAF
        FM_FAN

    void fm_prefetch(const void*)
    int fm_lowest_bit(uint64_t)

    ctypedef enum fm_distance:
        FM_SQEUCLIDEAN
        FM_FISHER
        FM_CHI2
        FM_COSINE
        FM_PRODUCT

    double fm_squared_chord(double, double, double)

    enum:
        FM_SLICE

    ctypedef struct fm_link:
        int32_t other, edge

    ctypedef struct fm_triplets:
        const int64_t* start
        const int32_t* owner
        const int32_t* neighbor
        int64_t n_targets
        const void* n_listed
        const void* pull
        const void* push
        const int32_t* order
        const int64_t* link_start
        const fm_link* links
        fm_distance distance
        double margin
        bint squared
        int64_t width, n_parts
        const void* mixing
        const void* embedded
        void* gradient
        void* length
        void* weight
        void* chain

    ctypedef struct fm_choice:
        int64_t n
        const void* weight
        const void* target
        bint by_class, squared
        double own_class
        void* distance
        void* odds
        double least[2]
        double total[2]
        double class_weight, moment

    ctypedef void (*fm_strip)(
        const void*, const void*, int64_t, const void*, const void*, int64_t, int64_t, void*,
        int64_t
    ) noexcept nogil

    ctypedef double (*fm_pair)(fm_distance, const void*, const void*, int64_t) noexcept nogil

    ctypedef struct fm_ops:
        fm_strip strip_distances, short_strip, byte_strip
        int64_t (*byte_words)(int64_t) noexcept nogil
        void (*round_bytes)(const float*, int64_t, bint, float*, double*) noexcept nogil
        void (*round_row)(const float*, int64_t, float*) noexcept nogil
        void (*round_columns)(const float*, int64_t, int64_t, int64_t, float*) noexcept nogil
        int64_t (*select_below)(const void*, int64_t, double, const void*, int32_t*) noexcept nogil
        fm_pair pair_distance, distance_from_doubles
        bint (*centre_row)(const void*, int64_t, bint, const double*, double, float*) noexcept nogil
        uint64_t (*hash_row)(const void*, int64_t) noexcept nogil
        void (*chi2_row)(const void*, const void*, int64_t, int64_t, void*) noexcept nogil
        void (*box_distances)(
            const void**, const void*, const int32_t*, int64_t, const void*, int64_t, uint16_t*,
            void*
        ) noexcept nogil
        int64_t (*leaf_distances)(
            const void**, const void*, int32_t*, int64_t, const void*, int64_t, void*, int64_t*
        ) noexcept nogil
        int64_t (*leaf_hits)(const void*, double, bint, int32_t*) noexcept nogil
        int64_t lanes, narrow_width
        void (*narrow_product)(
            const void*, int64_t, int64_t, const void*, int64_t, int64_t, int64_t, bint, void*
        ) noexcept nogil
        void (*rounded_product)(
            const float*, const float*, int64_t, int64_t, float, bint, float*
        ) noexcept nogil
        void (*sparse_row_product)(
            const void*, const int64_t*, int64_t, const void*, int64_t, void*
        ) noexcept nogil
        double (*triplet_loss)(const fm_triplets*, int64_t) noexcept nogil
        void (*triplet_gradient)(const fm_triplets*, int64_t, int64_t) noexcept nogil
        void (*extent)(const void*, int64_t, double*) noexcept nogil
        double (*dot)(const void*, const void*, int64_t) noexcept nogil
        void (*combine)(double, const void*, double, const void*, int64_t, void*) noexcept nogil
        void (*roots)(const void*, int64_t, double, void*) noexcept nogil
        void (*angles)(const void*, int64_t, double, double, void*) noexcept nogil
        void (*normalize)(void*, int64_t) noexcept nogil
        void (*project_simplex)(const void*, int64_t, void*) noexcept nogil
        void (*square_to_simplex)(const void*, int64_t, void*) noexcept nogil
        void (*gradient_to_root)(const void*, int64_t, void*) noexcept nogil
        void (*gaussians)(void*, const void*, int64_t, int) noexcept nogil
        void (*materns)(void*, int64_t) noexcept nogil
        double (*exp_sum)(const void*, int64_t, double) noexcept nogil
        double (*entropy_rate)(const void*, int64_t, double) noexcept nogil
        void (*softmax_weights)(
            const void*, int64_t, double, double, const void*, const void*, void*
        ) noexcept nogil
        void (*choice_odds)(fm_choice*) noexcept nogil
        double (*choice_slopes)(const fm_choice*, const double*) noexcept nogil
        void (*adam_update)(
            const void*, int64_t, const double*, double, double, void*, void*, void*
        ) noexcept nogil
        double (*feasibility)(const void*, const void*, int64_t) noexcept nogil
        void (*least_feasibility)(
            const void*, int64_t, int64_t, const int64_t*, int64_t, const int64_t*, int64_t,
            void*, double*
        ) noexcept nogil


cdef const fm_ops* ops_for(int64_t itemsize) noexcept nogil
