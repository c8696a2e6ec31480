//! The three-way merge of a single value.

/// Returns the side that differs from `base`, or `None` if both sides changed it in different ways.
pub fn resolve_trivial_merge<T: PartialEq>(base: T, ours: T, theirs: T) -> Option<T> {
    if ours == base {
        Some(theirs)
    } else if theirs == base || theirs == ours {
        Some(ours)
    } else {
        None
    }
}
