from tests.unit.providers.bench import Bench, instant_context


def bench(request, tmp_path):
    return Bench("static", instant_context(tmp_path))
