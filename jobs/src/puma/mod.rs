//! The 13 jobs of Purdue's PUMA suite. Their steps use nothing of marla's but the public API.

mod adjacency_list;
mod centroids;
mod classification;
mod fields;
mod grep;
mod histogram_movies;
mod histogram_ratings;
mod inverted_index;
mod k_means;
mod movie;
mod ranked_inverted_index;
mod self_join;
mod sequence_count;
mod tera_sort;
mod term_vector;
mod word_count;
mod words;

use crate::api::Job;

/// The jobs, from the lightest shuffle to the heaviest. The text after each is the arguments of the example in its
/// help.
pub fn jobs() -> [Job; 13] {
    [
        grep::job().built_in("text.txt --pattern 'te[a-z]+'"),
        histogram_ratings::job().built_in("movies.txt"),
        histogram_movies::job().built_in("movies.txt"),
        classification::job().built_in("movies.txt --centroids centroids.txt"),
        word_count::job().built_in("text.txt"),
        inverted_index::job().built_in("books/"),
        term_vector::job().built_in("books/"),
        sequence_count::job().built_in("books/"),
        k_means::job().built_in("movies.txt --clusters 8"),
        self_join::job().built_in("keys.txt"),
        adjacency_list::job().built_in("edges.txt"),
        ranked_inverted_index::job().built_in("sequences.txt"),
        tera_sort::job().built_in("records.txt --verify").sorting(tera_sort::RECORDS),
    ]
}
