#pragma once

namespace verbshare::launcher {

// `verbshare doctor`. It takes no page, so it works beside a program that has them all. Returns
// whether no check failed.
bool run_doctor(bool as_json);

}  // namespace verbshare::launcher
