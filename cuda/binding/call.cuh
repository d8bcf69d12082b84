// Calls a kernel in C with arguments that lie 16 bytes apart, whatever their types. It goes before the user's source.

template <typename T> T autotune_argument(const char* slot) {
    T value;
    __builtin_memcpy(&value, slot, sizeof value);
    return value;
}

template <int... places> struct autotune_places {};

template <typename Result, typename... Parameters, int... places>
void autotune_call(Result (*kernel)(Parameters...), const char* slots, autotune_places<places...>) {
    kernel(autotune_argument<Parameters>(slots + 16 * places)...);
}

template <typename Result, typename... Parameters> void autotune_call(Result (*kernel)(Parameters...), const char* slots) {
    autotune_call(kernel, slots, autotune_places<__integer_pack(int(sizeof...(Parameters)))...>());
}
