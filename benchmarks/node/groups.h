#pragma once

// Each measures a group of rows and prints them. `quick` only shows that they work.
namespace verbshare::bench {

void measure_plugin(bool quick);
void measure_idle(bool quick);
void measure_scale(bool quick);
void measure_trouble(bool quick);
void measure_neighbours(bool quick);
void measure_dra(bool quick);

}  // namespace verbshare::bench
