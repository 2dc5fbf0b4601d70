//! Draws the time ratios as bars, each with its goals.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::speed::Line;

const FASTER: RGBColor = RGBColor(0x2b, 0x7b, 0xba);
const SLOWER: RGBColor = RGBColor(0xe6, 0x9f, 0x00);
const MISSED: RGBColor = RGBColor(0xc0, 0x30, 0x28);
const GRID: RGBColor = RGBColor(0xe0, 0xe0, 0xe0);

/// Longer bars are cut off here. Their labels still give the ratio.
const LONGEST: f64 = 2.0;
const ROW_HEIGHT: u32 = 22;

pub fn draw(path: &Path, lines: &[Line]) -> Result<()> {
    let rows = lines.len() as u32;
    let root = SVGBackend::new(path, (880, 130 + ROW_HEIGHT * rows)).into_drawing_area();
    root.fill(&WHITE)?;
    let font = |size| TextStyle::from(("sans-serif", size)).color(&BLACK);
    let title = "tenure's time as a share of its peer's: shorter is better";
    let mut chart = ChartBuilder::on(&root)
        .caption(title, font(22))
        .margin(12)
        .margin_left(370)
        .margin_right(24)
        .x_label_area_size(52)
        .build_cartesian_2d(0.0..LONGEST, 0.0..f64::from(rows))?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .disable_y_axis()
        .x_labels(5)
        .max_light_lines(0)
        .bold_line_style(GRID)
        .label_style(font(15))
        .draw()?;

    let label = font(15).pos(Pos::new(HPos::Right, VPos::Center));
    for (index, line) in lines.iter().enumerate() {
        let y = f64::from(rows) - index as f64 - 0.5;
        let colour = match (line.missed(), line.slower()) {
            (true, _) => MISSED,
            (false, true) => SLOWER,
            (false, false) => FASTER,
        };
        let corners = [(0.0, y + 0.33), (line.ratio.min(LONGEST), y - 0.33)];
        let area = chart.plotting_area();
        area.draw(&Rectangle::new(corners, colour.filled()))?;
        if let Some(must) = line.goal.must {
            area.draw(&(EmptyElement::at((must, y)) + must_mark((0, 0))))?;
        }
        if let Some(aim) = line.goal.aim {
            area.draw(&(EmptyElement::at((aim, y)) + aim_mark((0, 0))))?;
        }
        let (left, middle) = chart.backend_coord(&(0.0, y));
        let name = format!("{} against {}", line.name, line.peer);
        root.draw_text(&name, &label, (left - 52, middle))?;
        root.draw_text(&format!("{:.2}", line.ratio), &label, (left - 8, middle))?;
    }
    let parity = vec![(1.0, 0.0), (1.0, f64::from(rows))];
    let area = chart.plotting_area();
    area.draw(&PathElement::new(parity, BLACK.mix(0.5)))?;

    let y = root.dim_in_pixel().1 as i32 - 20;
    let key = font(15).pos(Pos::new(HPos::Left, VPos::Center));
    let colours = [
        (150, FASTER, "faster"),
        (250, SLOWER, "slower"),
        (350, MISSED, "misses what it must reach"),
    ];
    for (x, colour, meaning) in colours {
        let corners = [(x - 6, y - 6), (x + 6, y + 6)];
        root.draw(&Rectangle::new(corners, colour.filled()))?;
        root.draw_text(meaning, &key, (x + 12, y))?;
    }
    root.draw(&must_mark((570, y)))?;
    root.draw_text("must reach", &key, (582, y))?;
    root.draw(&aim_mark((690, y)))?;
    root.draw_text("aim", &key, (702, y))?;
    Ok(root.present()?)
}

fn must_mark((x, y): (i32, i32)) -> Rectangle<(i32, i32)> {
    Rectangle::new([(x - 1, y - 9), (x + 2, y + 9)], BLACK.filled())
}

fn aim_mark(centre: (i32, i32)) -> Circle<(i32, i32), i32> {
    Circle::new(centre, 4, BLACK.stroke_width(2))
}
