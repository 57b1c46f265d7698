// Python's view of a string: code points, lone surrogates included.
#pragma once

#include <string>
#include <string_view>

namespace psrun::sagemaker {

/// A byte that is not UTF-8 becomes a lone surrogate, as in Python's own arguments.
std::u32string code_points(std::string_view text);

/// str.upper(). Only ASCII changes on a system without the C.UTF-8 locale.
std::string unicode_upper(std::string_view text);

/// str.isprintable(), but true for code points that Unicode has not assigned.
bool is_printable(char32_t code);

}  // namespace psrun::sagemaker
