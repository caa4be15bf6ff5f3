//! Finds each movie's nearest centroid, and writes lines `cluster⇥movie`. Nearness is the cosine over the users that
//! both have.

use super::centroids::Centroids;
use super::fields::write_line;
use super::movie::Movie;
use crate::api::{Emitter, Job, MapReduce, Output, Result, Setup, Values};

pub fn job() -> Job {
    Job::new("classification", "Give each movie to its nearest centroid", Classification::new)
        .side_file("centroids", "One line for each cluster, as k-means writes them; required")
}

struct Classification(Centroids);

impl Classification {
    fn new(setup: &Setup) -> Result<Self> {
        let path =
            setup.side_file("centroids")?.ok_or("give --centroids FILE; marla run k-means writes one")?;
        Centroids::read(path).map(Self)
    }
}

impl MapReduce for Classification {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let Some(movie) = Movie::parse(line)? else { return Ok(()) };
        out.emit(&self.0.nearest(&movie)?.0.index, movie.name);
        Ok(())
    }

    fn reduce(&self, cluster: &[u8], movies: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        while let Some(movie) = movies.next() {
            write_line(&[cluster, b"\t", movie], out);
        }
        Ok(())
    }
}
