//! Clusters movies by classifying them again and again. A cluster's next centroid is the member whose similarity is
//! nearest the cluster's mean.

use std::io::Read;
use std::num::NonZeroU32;

use super::centroids::Centroids;
use super::fields::write_line;
use super::movie::Movie;
use crate::api::{Emitter, Job, MapReduce, Output, Result, Setup, Values};

/// Similarities are whole billionths, so that their sums are exact.
const SCALE: f64 = 1e9;
const SETTLED: f64 = 0.01;
/// A value's first byte gives its kind. Values arrive sorted, so a reducer has all the similarities, and thus their
/// mean, before the first member.
const SIMILARITY: u8 = 0;
const MEMBER: u8 = 1;

pub fn job() -> Job {
    Job::new("k-means", "Find centroids for the movies", KMeans::new)
        .side_file(
            "centroids",
            "The centroids to start from [default: one movie from each of --clusters groups]",
        )
        .option("clusters", "How many clusters to start with, without --centroids", Some("16"))
        .option("iterations", "The most iterations", Some("10"))
}

struct KMeans {
    /// `None` in the round that picks the first centroids.
    centroids: Option<Centroids>,
    clusters: NonZeroU32,
    is_last: bool,
}

fn at_least_one(setup: &Setup, name: &str) -> Result<NonZeroU32> {
    NonZeroU32::new(setup.option(name)?).ok_or_else(|| format!("--{name} 0: it must be at least 1").into())
}

impl KMeans {
    fn new(setup: &Setup) -> Result<Self> {
        let (given, iterations) = (setup.side_file("centroids")?, at_least_one(setup, "iterations")?);
        let centroids =
            setup.previous().map(Centroids::parse).or_else(|| given.map(Centroids::read)).transpose()?;
        let is_last = setup.iteration() + u32::from(given.is_some()) >= iterations.get();
        Ok(Self { centroids, clusters: at_least_one(setup, "clusters")?, is_last })
    }
}

impl MapReduce for KMeans {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let Some(movie) = Movie::parse(line)? else { return Ok(()) };
        let (cluster, cosine) = match &self.centroids {
            Some(centroids) => {
                centroids.nearest(&movie).map(|(cluster, cosine)| (cluster.index.clone(), cosine))?
            }
            None => {
                movie.for_each_review(drop)?;
                ((crc32fast::hash(movie.name) % self.clusters).to_string().into_bytes(), 0.0)
            }
        };
        let similarity = ((cosine * SCALE) as u32).to_be_bytes();
        out.emit(&cluster, &[&[SIMILARITY][..], &similarity].concat());
        out.emit(&cluster, &[&[MEMBER][..], &similarity, movie.name, b":", movie.reviews].concat());
        Ok(())
    }

    fn reduce(&self, cluster: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        let (mut sum, mut members) = (0, 0);
        let mut best: Option<(u128, Vec<u8>)> = None;
        while let Some(&[kind, a, b, c, d, ref line @ ..]) = values.next() {
            let similarity = u128::from(u32::from_be_bytes([a, b, c, d]));
            if kind == SIMILARITY {
                (sum, members) = (sum + similarity, members + 1);
                continue;
            }
            let distance = (similarity * members).abs_diff(sum);
            if best.as_ref().is_none_or(|(least, first)| (distance, line) < (*least, first)) {
                best = Some((distance, line.to_vec()));
            }
        }
        let (_, line) = best.ok_or("the cluster has no member")?;
        let movie = Movie::parse(&line)?.ok_or("the cluster has no member")?;
        let mut reviews = Vec::new();
        movie.for_each_review(|review| reviews.push([review.user, b"_", review.digit].concat()))?;
        out.write(cluster);
        write!(out, " {:.6} ", (sum / members) as f64 / SCALE);
        write_line(&[movie.name, format!(" {} ", reviews.len()).as_bytes(), &reviews.join(&b',')], out);
        Ok(())
    }

    /// Asks for another iteration while some cluster's mean similarity still moves by `SETTLED` or more.
    fn again(&self, output: &mut dyn Read) -> Result<bool> {
        let mut text = Vec::new();
        output.read_to_end(&mut text)?;
        let (new, Some(old)) = (Centroids::parse(&text)?.clusters, &self.centroids) else {
            return Ok(!text.is_empty());
        };
        let has_moved = new.iter().any(|new| {
            old.clusters
                .iter()
                .any(|old| old.index == new.index && (old.similarity - new.similarity).abs() >= SETTLED)
        });
        Ok(has_moved && !self.is_last)
    }
}
