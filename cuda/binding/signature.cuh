// Tells whether a user's kernel takes what its spec passes. It goes before the user's source, and is C++11.
//
// A kind is p for a pointer, f for a float, d for a double, i for an int, and ? for what may be anything.

extern "C++" {
template <typename T> struct autotune_kind { static constexpr char letter = '?'; };
template <typename T> struct autotune_kind<T*> { static constexpr char letter = 'p'; };
template <> struct autotune_kind<float> { static constexpr char letter = 'f'; };
template <> struct autotune_kind<double> { static constexpr char letter = 'd'; };
template <> struct autotune_kind<int> { static constexpr char letter = 'i'; };
template <> struct autotune_kind<unsigned> { static constexpr char letter = 'i'; };

// Arguments beyond its parameters do no harm.
template <typename... Parameters> struct autotune_takes {
    static constexpr bool autotune_fit(const char*) { return true; }
};
template <typename First, typename... Others> struct autotune_takes<First, Others...> {
    static constexpr bool autotune_fit(const char* kinds) {
        return *kinds && (autotune_kind<First>::letter == '?' || autotune_kind<First>::letter == *kinds) &&
               autotune_takes<Others...>::autotune_fit(kinds + 1);
    }
};
template <typename Result, typename... Parameters> autotune_takes<Parameters...> autotune_signature(Result (*)(Parameters...));
}
