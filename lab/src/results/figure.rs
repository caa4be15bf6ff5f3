//! What a plot shows: panels, series and points, gathered from the stored runs.

use std::collections::{BTreeMap, BTreeSet};

use marla_common::text::{counted, grouped};

use super::store::{Run, Store};
use crate::experiment::plot::{Plot, SPEEDS};
use crate::experiment::setting::Setting;
use crate::experiment::{Axis, Experiment};
use crate::measures;
use crate::statistics::Summary;

const PANELS_ON_A_PAGE: usize = 12;
const MOST_MOMENTS: usize = 40;

pub struct Figure {
    pub title: String,
    /// How the figures were made.
    pub method: String,
    pub x_title: String,
    pub y_title: String,
    pub ticks: Vec<(f64, String)>,
    /// Points on a numeric axis are joined by lines; others are bars.
    pub is_numeric: bool,
    pub legend_title: String,
    pub series: Vec<String>,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub title: String,
    /// In the order of the legend.
    pub series: Vec<Vec<Point>>,
}

pub struct Point {
    pub x: f64,
    pub y: Summary,
}

fn readable(label: &str) -> String {
    label.parse().ok().filter(|&count| count >= 10_000).map_or_else(|| label.to_owned(), grouped)
}

/// The labels as numbers, if they all are.
fn numbers(axis: &Axis) -> Option<Vec<f64>> {
    let parsed = axis.choices.iter().map(|choice| choice.label.parse().ok().filter(|x: &f64| x.abs() < 1e18));
    parsed.collect::<Option<Vec<_>>>().filter(|numbers| numbers.len() > 1)
}

/// The axes that a panel holds fixed, each with its choice.
type PanelChoices = Vec<(usize, usize)>;

struct FigureBuilder<'a> {
    experiment: &'a Experiment,
    store: &'a Store,
    plot: &'a Plot,
}

impl FigureBuilder<'_> {
    fn runs(&self, setting: &Setting) -> Vec<&Run> {
        self.store.runs_of(self.experiment, setting)
    }

    fn shown(&self, axis: usize) -> Vec<usize> {
        let only = self.plot.layout.only.iter().find(|&&(other, _)| other == axis);
        only.map_or_else(|| (0..self.experiment.axes[axis].choices.len()).collect(), |(_, kept)| kept.clone())
    }

    fn label(&self, axis: usize, choice: usize) -> String {
        readable(&self.experiment.axes[axis].choices[choice].label)
    }

    /// Each series' choice on its axis, its measure, and its name.
    fn series(&self) -> Vec<(Option<usize>, &str, String)> {
        let layout = &self.plot.layout;
        let Some(axis) = layout.series else {
            return layout.measures.iter().map(|name| (None, name.as_str(), measures::title(name))).collect();
        };
        let others = self.shown(axis).into_iter().filter(|&choice| Some(choice) != layout.baseline);
        others.map(|choice| (Some(choice), layout.measures[0].as_str(), self.label(axis, choice))).collect()
    }

    /// A speedup compares runs of the same repeat.
    fn values(&self, setting: &Setting, measure: &str) -> Option<Summary> {
        let value = |run: &Run| run.measures.get(measure).copied();
        let Some((axis, choice)) = self.plot.layout.series.zip(self.plot.layout.baseline) else {
            return Summary::of(self.runs(setting).into_iter().filter_map(value));
        };
        let mut choices = setting.choices.clone();
        choices[axis] = choice;
        let baseline = self.experiment.settings.iter().find(|other| other.choices == choices)?;
        let speedups = self.runs(setting).into_iter().filter_map(|run| {
            Some(100.0 * (value(self.store.run(self.experiment, baseline, run.repeat)?)? / value(run)? - 1.0))
        });
        Summary::of(speedups.filter(|speedup| speedup.is_finite()))
    }

    fn over_settings(&self, settings: &[&Setting], x_of: &BTreeMap<usize, f64>) -> Vec<Vec<Point>> {
        let layout = &self.plot.layout;
        let line = |(choice, measure, _): (Option<usize>, &str, String)| {
            let own =
                settings.iter().filter(|setting| layout.series.map(|axis| setting.choices[axis]) == choice);
            let points = own.filter_map(|setting| {
                let x = layout.x.map_or(0.0, |axis| x_of[&setting.choices[axis]]);
                Some(Point { x, y: self.values(setting, measure)? })
            });
            let mut points: Vec<_> = points.collect();
            points.sort_by(|a, b| a.x.total_cmp(&b.x));
            points
        };
        self.series().into_iter().map(line).collect()
    }

    /// The watched speeds at each moment, until the shortest repeat ends.
    fn over_time(&self, setting: &Setting) -> Vec<Vec<Point>> {
        let mut runs = self.runs(setting);
        runs.retain(|run| !run.speeds.is_empty());
        let seconds = runs.iter().map(|run| run.speeds.len()).min().unwrap_or(0);
        let line = |kind: usize| {
            let point = |second: usize| {
                Some(Point {
                    x: second as f64,
                    y: Summary::of(runs.iter().map(|run| run.speeds[second][kind]))?,
                })
            };
            (0..seconds).step_by(seconds.div_ceil(MOST_MOMENTS).max(1)).filter_map(point).collect()
        };
        (0..measures::SPEEDS.len()).map(line).collect()
    }

    fn y_title(&self) -> String {
        let measures = &self.plot.layout.measures;
        match (&self.plot.speedup_over, &measures[..]) {
            (Some(baseline), _) => format!("speedup over {baseline} (%)"),
            (None, [measure]) => measures::title(measure),
            _ if measures.iter().all(|measure| measure.ends_with("_percent")) => "share (%)".into(),
            _ => "value (units in the legend)".into(),
        }
    }

    fn figure(&self, page: &[(PanelChoices, Vec<&Setting>)]) -> Figure {
        let (axes, layout) = (&self.experiment.axes, &self.plot.layout);
        let runs = page.iter().flat_map(|(_, settings)| settings).flat_map(|setting| self.runs(setting));
        let modes: BTreeSet<_> = runs.map(|run| run.mode.name()).collect();
        let numbers = layout.x.and_then(|axis| numbers(&axes[axis])).filter(|_| !self.plot.bars);
        let shown = layout.x.map(|axis| self.shown(axis)).unwrap_or_default();
        let position = |place: usize, choice: usize| numbers.as_ref().map_or(place as f64, |all| all[choice]);
        let x_of: BTreeMap<_, _> =
            (0..).zip(shown).map(|(place, choice)| (choice, position(place, choice))).collect();
        let is_over_time = layout.measures == [SPEEDS];
        let panel = |(choices, settings): &(PanelChoices, Vec<&Setting>)| {
            let named = |&(axis, choice): &(usize, usize)| {
                format!("{}: {}", axes[axis].title, self.label(axis, choice))
            };
            Panel {
                title: choices.iter().map(named).collect::<Vec<_>>().join("; "),
                series: if is_over_time {
                    self.over_time(settings[0])
                } else {
                    self.over_settings(settings, &x_of)
                },
            }
        };
        let spread = match self.experiment.repeats {
            1 => "one run each, so no error bars".to_owned(),
            repeats => format!("means of {}, with 95% confidence intervals", counted(repeats.into(), "run")),
        };
        let tick = |axis| x_of.iter().map(move |(&choice, &x)| (x, self.label(axis, choice)));
        let figure = Figure {
            title: self.plot.title.clone().unwrap_or_else(|| self.experiment.title.clone()),
            method: format!("{}; {spread}", Vec::from_iter(modes).join(" and ")),
            x_title: layout.x.map_or("the one setting".into(), |axis| axes[axis].title.clone()),
            y_title: self.y_title(),
            ticks: layout.x.map_or(vec![(0.0, String::new())], |axis| tick(axis).collect()),
            is_numeric: numbers.is_some(),
            legend_title: layout.series.map(|axis| axes[axis].title.clone()).unwrap_or_default(),
            series: self.series().into_iter().map(|(.., name)| name).collect(),
            panels: page.iter().map(panel).collect(),
        };
        let watch = page.iter().find_map(|(_, settings)| settings[0].watch.as_ref());
        match watch.filter(|_| is_over_time) {
            Some(classes) => figure.over_time(classes),
            None => figure,
        }
    }
}

impl Figure {
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.panels.iter().flat_map(|panel| &panel.series).flatten()
    }

    fn over_time(self, [first, second]: &[String; 2]) -> Self {
        let end = self.points().map(|point| point.x as usize).max().unwrap_or(0);
        let step = [1, 2, 5, 10, 20, 50, 100, 200].into_iter().find(|step| end / step < 10).unwrap_or(500);
        Self {
            x_title: "time since the first task (s)".into(),
            y_title: format!("speed of {first} / {second} (ratio)"),
            ticks: (0..=end.max(1)).step_by(step).map(|second| (second as f64, second.to_string())).collect(),
            is_numeric: true,
            series: measures::SPEEDS.map(str::to_owned).into(),
            ..self
        }
    }
}

/// Pages with nothing to show are left out.
pub fn pages(experiment: &Experiment, store: &Store, plot: &Plot) -> Vec<Figure> {
    let layout = &plot.layout;
    let is_shown =
        |setting: &&Setting| layout.only.iter().all(|(axis, kept)| kept.contains(&setting.choices[*axis]));
    let mut panels: BTreeMap<PanelChoices, Vec<&Setting>> = BTreeMap::new();
    for setting in experiment.settings.iter().filter(is_shown) {
        let others = setting.choices.iter().copied().enumerate();
        let others = others.filter(|&(axis, _)| ![layout.x, layout.series].contains(&Some(axis)));
        panels.entry(others.collect()).or_default().push(setting);
    }
    let (builder, panels) = (FigureBuilder { experiment, store, plot }, Vec::from_iter(panels));
    let pages = panels.chunks(PANELS_ON_A_PAGE).map(|page| builder.figure(page));
    pages.filter(|figure| figure.points().next().is_some()).collect()
}
