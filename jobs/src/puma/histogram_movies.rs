//! Counts the movies by mean rating, and writes lines `bin⇥count`. Bins are half a point wide and are named after their
//! upper end, which they exclude. So a mean of 5 falls in the bin 5.5.

use super::fields::write_count;
use super::movie::Movie;
use crate::api::{Emitter, Job, MapReduce, Output, Result, Values};

pub fn job() -> Job {
    Job::new("histogram-movies", "Count the movies by mean rating, in bins of a half", |_| {
        Ok(HistogramMovies)
    })
}

struct HistogramMovies;

impl MapReduce for HistogramMovies {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let Some(movie) = Movie::parse(line)? else { return Ok(()) };
        let (mut sum, mut count) = (0, 0);
        movie.for_each_review(|review| (sum, count) = (sum + review.rating(), count + 1))?;
        let halves = (2 * sum / count + 1) as u8;
        out.emit(&[b'0' + halves / 2, b'.', b'0' + halves % 2 * 5], b"");
        Ok(())
    }

    fn reduce(&self, bin: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        write_count(bin, values, out)
    }
}
