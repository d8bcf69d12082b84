// y = a^T * (a * x)
void atax(int m, int n, double a[m][n], double x[n], double y[n]) {
    for (int j = 0; j < n; j++) y[j] = 0;
    for (int i = 0; i < m; i++) {
        double row = 0;
        for (int j = 0; j < n; j++) row += a[i][j] * x[j];
        for (int j = 0; j < n; j++) y[j] += a[i][j] * row;
    }
}
